//! `ferrule run`: a program from a file, on arrays from files.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use ferrule::profiler::KernelTime;
use ferrule::{
    Buffer, Client, Code, CompileOptions, CpuOptions, Element, ElementType, Error, Executable,
    GpuOptions, HostBuffer, HostBufferSemantics, Result,
};

use crate::{npy, print_line};

/// How many of a result's elements are printed.
const PREVIEW: usize = 8;
const BENCH_TIME: Duration = Duration::from_secs(1);
const BENCH_RUNS: usize = 3;
/// The most runs that a profile sums, and how many kernels it lists.
const PROFILE_RUNS: usize = 100;
const PROFILE_ROWS: usize = 15;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of StableHLO text or bytecode.
    program: PathBuf,
    /// An .npy file for each parameter, in order.
    #[arg(long, short, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// Save the results as output_0.npy, output_1.npy, ... in this folder.
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also time the compiler, and runs for a second.
    #[arg(long)]
    bench: bool,
    /// Also print the kernels that cost the most.
    #[arg(long)]
    profile: bool,
    /// The back end to run it on.
    #[arg(long, value_enum, default_value_t = Backend::Cpu)]
    client: Backend,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    Cpu,
    Gpu,
    Interpreter,
}

impl Backend {
    fn client(self) -> Result<Client> {
        match self {
            Self::Cpu => ferrule::get_cpu_client(&CpuOptions::default()),
            Self::Gpu => {
                let mut options = GpuOptions::default();
                (options.allowed_devices, options.allocator.preallocate) = (Some(vec![0]), false);
                ferrule::get_gpu_client(&options)
            }
            Self::Interpreter => Ok(ferrule::get_interpreter_client()),
        }
    }
}

fn about(path: &Path) -> impl Fn(Error) -> Error {
    move |error| Error::new(error.code(), format!("{}: {}", path.display(), error.message()))
}

fn about_file(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let code = match cause.kind() {
            io::ErrorKind::NotFound => Code::NotFound,
            io::ErrorKind::PermissionDenied => Code::PermissionDenied,
            io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => Code::ResourceExhausted,
            _ => Code::FailedPrecondition,
        };
        about(path)(Error::new(code, cause.to_string()))
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    if arguments.profile && !matches!(arguments.client, Backend::Cpu) {
        return Err(Error::unimplemented("--profile times only the kernels of --client cpu"));
    }
    let client = arguments.client.client()?;
    let text = fs::read(&arguments.program).map_err(about_file(&arguments.program))?;
    let start = Instant::now();
    let executable =
        client.compile(text, &CompileOptions::default()).map_err(about(&arguments.program))?;
    let compile_time = start.elapsed();

    let parameters = executable.parameters()?;
    if parameters.len() != arguments.input.len() {
        let types: Vec<_> = parameters.iter().map(ToString::to_string).collect();
        return Err(Error::invalid_argument(format!(
            "the program takes {} inputs ({}), but --input names {}",
            parameters.len(),
            types.join(", "),
            arguments.input.len()
        )));
    }
    let mut inputs = Vec::new();
    for (path, parameter) in arguments.input.iter().zip(&parameters) {
        let file = fs::read(path).map_err(about_file(path))?;
        let array = npy::read(file, Some(parameter.element())).map_err(about(path))?;
        inputs.push(client.buffer_from_host(
            array,
            None,
            HostBufferSemantics::ImmutableOnlyDuringCall,
        )?);
    }
    // A folder that cannot be made should fail before the run, not after it.
    if let Some(folder) = &arguments.output {
        fs::create_dir_all(folder).map_err(about_file(folder))?;
    }

    let spares = if arguments.bench || arguments.profile {
        inputs.iter().map(duplicate).collect()
    } else {
        Ok(Vec::new())
    }?;
    for (position, result) in launch(&executable, &inputs)?.0.iter().enumerate() {
        let result = result.to_host()?;
        print_line(format_args!("output_{position}: {}{}", result.shape(), preview(&result)?))?;
        if let Some(folder) = &arguments.output {
            let path = folder.join(format!("output_{position}.npy"));
            let save = || npy::write(&mut fs::File::create(&path)?, &result);
            save().map_err(about_file(&path))?;
        }
    }
    if arguments.bench {
        print_line(format_args!("compile: {compile_time:.2?}"))?;
        bench(&executable, &mut inputs, &spares)?;
    }
    if arguments.profile {
        profile(&executable, &mut inputs, &spares)?;
    }
    Ok(())
}

fn duplicate(buffer: &Buffer) -> Result<Buffer> {
    let copy = buffer.copy_to_device(buffer.device())?;
    copy.block_until_ready()?;
    Ok(copy)
}

/// The results of one run, and how long it took.
fn launch(executable: &Executable, inputs: &[Buffer]) -> Result<(Vec<Buffer>, Duration)> {
    let inputs: Vec<_> = inputs.iter().collect();
    let start = Instant::now();
    let execution = executable.execute_on(&inputs, None)?;
    execution.token.block_until_ready()?;
    Ok((execution.results, start.elapsed()))
}

/// Times runs for a second, or `most` of them. Donated inputs are made again from `spares`.
fn repeat(
    executable: &Executable,
    inputs: &mut [Buffer],
    spares: &[Buffer],
    most: usize,
) -> Result<Vec<Duration>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < BENCH_RUNS || (start.elapsed() < BENCH_TIME && times.len() < most) {
        for (input, spare) in inputs.iter_mut().zip(spares).filter(|(input, _)| input.is_deleted())
        {
            *input = duplicate(spare)?;
        }
        times.push(launch(executable, inputs)?.1);
    }
    Ok(times)
}

fn profile(executable: &Executable, inputs: &mut [Buffer], spares: &[Buffer]) -> Result<()> {
    let recording = ferrule::profiler::start()?;
    let runs = repeat(executable, inputs, spares, PROFILE_RUNS)?.len();
    let trace = recording.finish();
    let kernels = trace.kernels();
    let total: Duration = kernels.iter().map(|kernel| kernel.total).sum();
    print_line(format_args!("profile: {} kernels, {total:.2?} in {runs} runs", kernels.len()))?;
    if trace.dropped() > 0 {
        print_line(format_args!("the last {} calls are not counted", trace.dropped()))?;
    }
    print_line(format_args!(" share       each    calls  kernel"))?;
    for KernelTime { name, shape, source, calls, total: own, .. } in
        kernels.iter().take(PROFILE_ROWS)
    {
        let (share, each) = (100.0 * own.div_duration_f64(total), own.div_f64(*calls as f64));
        let at = if source.is_empty() { "" } else { " at " };
        print_line(format_args!(
            "{share:5.1}% {each:>10.2?} {calls:8}  {name} {shape}{at}{source}"
        ))?;
    }
    Ok(())
}

fn bench(executable: &Executable, inputs: &mut [Buffer], spares: &[Buffer]) -> Result<()> {
    let mut times = repeat(executable, inputs, spares, usize::MAX)?;
    times.sort_unstable();
    let (median, fastest, runs) = (times[times.len() / 2], times[0], times.len());
    print_line(format_args!("run: median {median:.2?}, fastest {fastest:.2?}, {runs} runs"))
}

/// The first elements, if Rust has a type for them.
fn preview(tensor: &HostBuffer) -> Result<String> {
    fn list<T: Element + ToString>(tensor: &HostBuffer) -> Result<String> {
        let elements = tensor.as_slice::<T>()?;
        let shown: Vec<_> = elements.iter().take(PREVIEW).map(T::to_string).collect();
        let more = if elements.len() > PREVIEW { ", ..." } else { "" };
        Ok(format!(" [{}{more}]", shown.join(", ")))
    }
    match tensor.shape().element() {
        ElementType::Pred => list::<bool>(tensor).or(Ok(String::new())),
        ElementType::S8 => list::<i8>(tensor),
        ElementType::S16 => list::<i16>(tensor),
        ElementType::S32 => list::<i32>(tensor),
        ElementType::S64 => list::<i64>(tensor),
        ElementType::U8 => list::<u8>(tensor),
        ElementType::U16 => list::<u16>(tensor),
        ElementType::U32 => list::<u32>(tensor),
        ElementType::U64 => list::<u64>(tensor),
        ElementType::F16 => list::<ferrule::f16>(tensor),
        ElementType::BF16 => list::<ferrule::bf16>(tensor),
        ElementType::F32 => list::<f32>(tensor),
        ElementType::F64 => list::<f64>(tensor),
        ElementType::C64 => list::<ferrule::Complex<f32>>(tensor),
        ElementType::C128 => list::<ferrule::Complex<f64>>(tensor),
        _ => Ok(String::new()),
    }
}
