//! Compiled programs, and the checks on their arguments.

mod sharded;

use std::fmt;
use std::sync::{Arc, OnceLock};

use ferrule_ir::sharding::Shardings;
use ferrule_ir::{DYNAMIC, Module, Shape, Verified};
use smallvec::SmallVec;

use crate::backend::{CompiledMemoryStats, DeviceBuffer, DeviceBuffers, Program};
use crate::placement::{Placement, prepare};
use crate::sync::Mutex;
use crate::task::run_compiler;
use crate::{
    Buffer, Cancel, Client, CompileOptions, Device, Error, Event, Result, Signature, Source, stored,
};

/// How many sets of argument shapes a shape-polymorphic executable stays compiled for.
const SPECIALIZATIONS: usize = 64;

/// A compiled program. Clones share it, and any number of threads may execute it at once.
#[derive(Clone)]
pub struct Executable(pub(crate) Arc<ExecutableState>);

pub(crate) struct ExecutableState {
    client: Client,
    placement: Placement,
    /// `None` once deleted.
    compiled: Mutex<Option<Arc<Compiled>>>,
    slot: usize,
}

struct Compiled {
    source: Source,
    options: CompileOptions,
    code: Code,
    shardings: Option<Arc<Shardings>>,
    fingerprint: OnceLock<u128>,
}

enum Code {
    Static(Box<dyn Program>),
    Polymorphic {
        parameters: Vec<Shape>,
        /// The most recently used last.
        cache: Mutex<Vec<Arc<dyn Program>>>,
    },
}

/// What a launch gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Execution {
    /// The results, with tuples flattened and tokens left out.
    pub results: Vec<Buffer>,
    /// The end of the launch, for one whose results are not wanted or that has none.
    pub token: Token,
}

/// The end of one launch or transfer.
#[derive(Clone, Debug)]
pub struct Token {
    event: Event,
    _client: Client,
}

impl Token {
    pub(crate) fn new(client: &Client, event: Event) -> Self {
        Self { event, _client: client.clone() }
    }

    /// The event that completes with the launch.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Waits for the launch, and gives its outcome.
    pub fn block_until_ready(&self) -> Result<()> {
        self.event.wait()
    }
}

impl Drop for ExecutableState {
    fn drop(&mut self) {
        if self.client.is_forked() {
            // A program may share threads with its back end, and those stayed in the parent.
            std::mem::forget(self.compiled.get_mut().take());
        } else {
            self.client.0.executables.remove(self.slot);
        }
    }
}

fn check_types(parameters: &[Shape], arguments: &[&Buffer]) -> Result<()> {
    if parameters.len() != arguments.len() {
        return Err(Error::invalid_argument(format!(
            "the program expects {} arguments, but got {} (JAX drops unused arguments unless \
             keep_unused=True, and `lower` may add large constants as leading ones marked jax.const)",
            parameters.len(),
            arguments.len()
        )));
    }
    for (position, (wanted, argument)) in parameters.iter().zip(arguments).enumerate() {
        let given = argument.shape();
        let mut sizes = wanted.dims().iter().zip(given.dims());
        if wanted.element() != given.element()
            || wanted.rank() != given.rank()
            || sizes.any(|(&wanted, &given)| wanted != given && wanted != DYNAMIC)
        {
            return Err(Error::invalid_argument(format!(
                "parameter {position} expects {wanted}, but the argument is {given}"
            )));
        }
    }
    Ok(())
}

/// Compiles what can be compiled before the arguments are known.
fn first_code(
    client: &Client,
    source: &Source,
    options: &CompileOptions,
    cancel: &Cancel,
) -> Result<(Code, Option<Arc<Shardings>>)> {
    let (backend, passes) = (client.backend()?, client.0.passes);
    let needs_partition = |module: &&Verified| module.is_sharded() && !backend.reads_source();
    let (mut rewritten, mut shardings) = (None, None);
    if let Some(module) = source.module().ok().filter(|module| !module.is_static()) {
        let parameters = Signature::parameters_of(module);
        if parameters.iter().all(Shape::is_static) {
            rewritten = Some((passes.specialize)(module, &parameters)?);
        } else if module.is_sharded() {
            return Err(Error::unimplemented(
                "a sharded program cannot be shape-polymorphic; export it for fixed shapes",
            ));
        } else {
            return Ok((Code::Polymorphic { parameters, cache: Mutex::default() }, None));
        }
    }
    if let Some(module) = rewritten.as_ref().or(source.module().ok()).filter(needs_partition) {
        let (partitioned, chosen) = (passes.partition)(module, cancel)?;
        (rewritten, shardings) = (Some(partitioned), Some(Arc::new(chosen)));
    }
    let rewritten = rewritten.map(Source::from_module);
    let program = backend.compile(rewritten.as_ref().unwrap_or(source), options, cancel)?;
    Ok((Code::Static(program), shardings))
}

impl Executable {
    pub(crate) fn compile(
        client: &Client,
        mut source: Source,
        options: &CompileOptions,
    ) -> Result<Self> {
        client.backend()?;
        let (compiler, mut options) = (client.clone(), options.clone());
        let (placement, compiled) = run_compiler(move |cancel| {
            let _span = crate::trace::span("compile", "compile");
            let placement = prepare(&compiler, &mut source, &mut options)?;
            let (code, shardings) = first_code(&compiler, &source, &options, cancel)?;
            let fingerprint = OnceLock::new();
            Ok((placement, Compiled { source, options, code, shardings, fingerprint }))
        })?;
        Ok(Self(Arc::new_cyclic(|this| ExecutableState {
            client: client.clone(),
            placement,
            compiled: Mutex::new(Some(Arc::new(compiled))),
            slot: client.0.executables.add(this),
        })))
    }

    fn compiled(&self) -> Result<Arc<Compiled>> {
        let compiled = self.0.compiled.lock().clone();
        compiled.ok_or_else(|| Error::invalid_argument("the executable has been deleted"))
    }

    /// The client that compiled it.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// The first of its [`local_devices`](Self::local_devices), or else of its client's.
    pub fn device(&self) -> Device {
        let first = self.local_devices().into_iter().next();
        first.unwrap_or_else(|| self.0.client.default_device())
    }

    /// The types of its arguments on each device. Those of a shape-polymorphic program have unknown
    /// sizes.
    pub fn parameters(&self) -> Result<Vec<Shape>> {
        Ok(match &self.compiled()?.code {
            Code::Static(program) => program.signature().parameters.clone(),
            Code::Polymorphic { parameters, .. } => parameters.clone(),
        })
    }

    /// The types of its results on each device. Those of a shape-polymorphic program have unknown
    /// sizes.
    pub fn results(&self) -> Result<Vec<Shape>> {
        let compiled = self.compiled()?;
        Ok(match &compiled.code {
            Code::Static(program) => program.signature().results.clone(),
            Code::Polymorphic { .. } => Signature::results_of(compiled.source.module()?),
        })
    }

    /// Which piece of each argument and result each device has, unless all have the whole of each.
    #[doc(hidden)]
    pub fn shardings(&self) -> Result<Option<Arc<Shardings>>> {
        Ok(self.compiled()?.shardings.clone())
    }

    /// Starts a launch, and returns its results, which become ready when it ends.
    ///
    /// Wrong arguments fail here and consume nothing. A failure of the launch, or of the work
    /// behind an argument, goes to whoever waits for a result.
    pub fn execute(&self, arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        Ok(self.execute_on(arguments, None)?.results)
    }

    /// Like [`execute`](Self::execute), with a token, and on `device` if one is given. Otherwise it
    /// runs on the device that its options name, or else on that of its arguments.
    ///
    /// For a program of several devices, this starts the share of just one. That is all there is to
    /// do in a process with one of them; see [`execute_sharded`](Self::execute_sharded) for more.
    pub fn execute_on(&self, arguments: &[&Buffer], device: Option<&Device>) -> Result<Execution> {
        if self.0.placement.grid.size() > 1 {
            return self.execute_shard(arguments, device);
        }
        let client = &self.0.client;
        let backend = client.backend()?;
        let compiled = self.compiled()?;
        let id = self.place(arguments, device)?;
        let index = client.local_index(id)?;
        self.check_location(arguments, id)?;
        let mut specialized = None;
        let program = self.program(&compiled, arguments, &mut specialized)?;
        backend.admit(index)?;

        let signature = program.signature();
        let (mut inputs, mut outputs) = (DeviceBuffers::new(), DeviceBuffers::new());
        acquire(signature, arguments, &mut inputs)?;
        let event = program.launch(index, &mut inputs, &mut outputs);
        let event = event.inspect_err(|_| release(signature, arguments, &inputs))?;
        if !client.0.asynchronous {
            event.wait()?;
        }
        Ok(self.execution(signature, id, outputs, event))
    }

    /// The code for these arguments, which `specialized` keeps if it is not the only code.
    #[inline]
    fn program<'a>(
        &self,
        compiled: &'a Arc<Compiled>,
        arguments: &[&Buffer],
        specialized: &'a mut Option<Arc<dyn Program>>,
    ) -> Result<&'a dyn Program> {
        match &compiled.code {
            Code::Static(program) => {
                check_types(&program.signature().parameters, arguments)?;
                Ok(&**program)
            }
            Code::Polymorphic { parameters, cache } => {
                check_types(parameters, arguments)?;
                Ok(&**specialized.insert(self.specialize(compiled, cache, arguments)?))
            }
        }
    }

    #[inline]
    fn execution(
        &self,
        signature: &Signature,
        id: usize,
        outputs: DeviceBuffers,
        done: Event,
    ) -> Execution {
        let client = &self.0.client;
        let results = outputs.into_iter().zip(&signature.results);
        let results = results.map(|(output, shape)| Buffer::new(client, id, shape.clone(), output));
        Execution { results: results.collect(), token: Token::new(client, done) }
    }

    /// The device for a program of one.
    fn place(&self, arguments: &[&Buffer], device: Option<&Device>) -> Result<usize> {
        let client = &self.0.client;
        let assigned = self.device_assignment().map(|assignment| assignment[0][0]);
        let chosen = device.map(|device| client.own(device)).transpose()?.or(assigned);
        let first = arguments.first().map(|first| first.device()).filter(|it| it.client == *client);
        Ok(chosen.or(first.map(Device::id)).unwrap_or(client.0.local_ids.start))
    }

    fn check_location(&self, arguments: &[&Buffer], id: usize) -> Result<()> {
        let client = &self.0.client;
        for (position, argument) in arguments.iter().enumerate() {
            let found = argument.device();
            if found.client != *client {
                return Err(Error::invalid_argument(format!(
                    "the argument for parameter {position} belongs to another client; move it with \
                     copy_to_device"
                )));
            }
            if found.id != id {
                return Err(Error::invalid_argument(format!(
                    "parameter {position} expects a buffer on {}:{id}, but the argument is on {found}",
                    client.platform()
                )));
            }
        }
        Ok(())
    }

    fn specialize(
        &self,
        compiled: &Arc<Compiled>,
        cache: &Mutex<Vec<Arc<dyn Program>>>,
        arguments: &[&Buffer],
    ) -> Result<Arc<dyn Program>> {
        let shapes = || arguments.iter().map(|argument| argument.shape());
        {
            let mut cache = cache.lock();
            let fits =
                |program: &Arc<dyn Program>| program.signature().parameters.iter().eq(shapes());
            if let Some(at) = cache.iter().rposition(fits) {
                cache[at..].rotate_left(1);
                return Ok(cache[cache.len() - 1].clone());
            }
        }
        let (client, compiled) = (self.0.client.clone(), compiled.clone());
        let shapes: Vec<_> = shapes().cloned().collect();
        let program: Arc<dyn Program> = Arc::from(run_compiler(move |cancel| {
            let module = (client.0.passes.specialize)(compiled.source.module()?, &shapes)?;
            client.backend()?.compile(&Source::from_module(module), &compiled.options, cancel)
        })?);
        check_types(&program.signature().parameters, arguments)?;
        let mut cache = cache.lock();
        if cache.len() == SPECIALIZATIONS {
            cache.remove(0);
        }
        cache.push(program.clone());
        Ok(program)
    }

    /// The memory that a launch needs. For a shape-polymorphic program, that is the latest launch.
    pub fn memory_stats(&self) -> Result<CompiledMemoryStats> {
        let stats = |program: &dyn Program| {
            let Signature { parameters, results, aliases } = program.signature();
            let total = |shapes: &mut dyn Iterator<Item = &Shape>| {
                shapes.map(Shape::byte_size).fold(0, usize::saturating_add)
            };
            CompiledMemoryStats {
                generated_code_size_in_bytes: program.code_bytes(),
                argument_size_in_bytes: total(&mut parameters.iter()),
                output_size_in_bytes: total(&mut results.iter()),
                alias_size_in_bytes: total(&mut aliases.iter().map(|alias| &results[alias.result])),
                temp_size_in_bytes: program.temp_bytes(),
            }
        };
        match &self.compiled()?.code {
            Code::Static(program) => Ok(stats(&**program)),
            Code::Polymorphic { cache, .. } => {
                cache.lock().last().map(|program| stats(&**program)).ok_or_else(|| {
                    Error::failed_precondition(
                        "the program is shape-polymorphic, and has no sizes before its first call",
                    )
                })
            }
        }
    }

    /// The verified program, as StableHLO text.
    pub fn text(&self) -> Result<String> {
        let compiled = self.compiled()?;
        run_compiler(move |_| Ok(Module::to_string(compiled.source.module()?)))
    }

    pub(crate) fn serialize(&self) -> Result<Vec<u8>> {
        let compiled = self.compiled()?;
        let mut options = compiled.options.clone();
        options.device_assignment.take_if(|_| self.0.placement.is_default);
        match compiled.source.bytes().filter(|_| self.0.client.0.backend.reads_source()) {
            Some(bytes) => Ok(stored::encode(bytes, &options)),
            None => Ok(stored::encode(self.text()?.as_bytes(), &options)),
        }
    }

    /// A hash of the program and options, which ignores how the text was laid out.
    pub fn fingerprint(&self) -> Result<u128> {
        let compiled = self.compiled()?;
        if let Some(&known) = compiled.fingerprint.get() {
            return Ok(known);
        }
        let fingerprint = stored::checksum(&self.serialize()?);
        Ok(*compiled.fingerprint.get_or_init(|| fingerprint))
    }

    /// Frees the code, for every clone, once the launches in flight have ended.
    pub fn delete(&self) {
        let compiled = self.0.compiled.lock().take();
        drop(compiled);
    }

    /// Whether it has been deleted.
    pub fn is_deleted(&self) -> bool {
        self.0.compiled.lock().is_none()
    }
}

/// Takes the memory of donated arguments and shares that of the rest, or else changes nothing.
fn acquire(signature: &Signature, arguments: &[&Buffer], inputs: &mut DeviceBuffers) -> Result<()> {
    // Donations go first, so that a second use of the same buffer finds it gone.
    let mut donated = SmallVec::<[Option<DeviceBuffer>; 4]>::new();
    let mut gather = || {
        if !signature.aliases.is_empty() {
            donated.resize(arguments.len(), None);
        }
        for &crate::host::Alias { parameter, .. } in &signature.aliases {
            donated[parameter] =
                Some(arguments[parameter].donate().map_err(|why| (parameter, why))?);
        }
        for (position, argument) in arguments.iter().enumerate() {
            let taken = donated.get(position).and_then(Clone::clone);
            inputs.push(taken.map_or_else(|| argument.share(), Ok).map_err(|why| (position, why))?);
        }
        Ok(())
    };
    let Err((position, why)): Result<(), (usize, Error)> = gather() else { return Ok(()) };
    let mut why = why.message().to_owned();
    for (other, buffer) in donated.into_iter().enumerate() {
        let Some(buffer) = buffer else { continue };
        arguments[other].restore(buffer);
        if arguments[other] == arguments[position] {
            why = format!(
                "the same buffer is donated as parameter {other}, so it cannot be used twice"
            );
        }
    }
    Err(Error::invalid_argument(format!("parameter {position}: {why}")))
}

/// Undoes [`acquire`], after a launch was refused.
fn release(signature: &Signature, arguments: &[&Buffer], inputs: &DeviceBuffers) {
    for alias in &signature.aliases {
        arguments[alias.parameter].restore(inputs[alias.parameter].clone());
    }
}

impl PartialEq for Executable {
    /// Whether both are the same executable.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_deleted() { ", deleted" } else { "" };
        match self.device_assignment().filter(|_| self.0.placement.grid.size() > 1) {
            Some(ids) => write!(f, "Executable({}:{ids:?}{state})", self.0.client.platform()),
            None => write!(f, "Executable({}{state})", self.device()),
        }
    }
}
