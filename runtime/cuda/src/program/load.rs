//! A schedule made ready for one device.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunc_st, CUmod_st};
use ferrule_core::backend::{DeviceBuffer, DeviceId};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, HostArray, HostBufferSemantics, Result};
use ferrule_cuda_codegen::{External, Place, Schedule, Step};
use ferrule_ir::{ElementType, Shape};

use super::blas::Matmul;
use super::graph::Graphs;
use crate::api::Handle;
use crate::backend::Runtime;
use crate::context::Context;

pub(super) struct Loaded {
    pub tasks: Vec<Task>,
    pub constants: DeviceBuffer,
    /// The most that any product needs.
    pub workspace_bytes: usize,
    _module: Option<Module>,
}

/// What goes on a stream with no word from the host.
pub(super) enum Command {
    Launch { function: Handle<CUfunc_st>, blocks: u32, threads: u32, arguments: Vec<Place> },
    Copy { from: Place, to: Place, bytes: usize },
    Product(Box<Matmul>),
}

/// A [`Step`], with each straight run of them as one.
pub(super) enum Task {
    Straight(Vec<Command>, Mutex<Graphs>),
    Repeat { trips: u64, body: Vec<Task> },
    While { condition: Vec<Task>, predicate: Place, body: Vec<Task> },
    Case { index: Place, branches: Vec<Vec<Task>> },
    External(Box<External>),
}

struct Module(Arc<Context>, Handle<CUmod_st>);

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and launches hold it until they are done.
        self.0.clean_up(|driver| unsafe { driver.cuModuleUnload(self.1.0) }.ignore());
    }
}

impl Module {
    fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // SAFETY: the image is NVRTC's, whole, and it writes one handle.
        let load = |it| unsafe { context.driver.cuModuleLoadData(it, image.as_ptr().cast()) };
        Ok(Self(context.clone(), Handle::made(load)?))
    }

    /// Asking also loads the kernel, which a launch would otherwise wait for.
    fn function(&self, name: &str) -> Result<Handle<CUfunc_st>> {
        let name = CString::new(name).map_err(|_| Error::internal("a kernel's name has a zero"))?;
        // SAFETY: it reads the name and writes one handle.
        Handle::made(|it| unsafe { self.0.driver.cuModuleGetFunction(it, self.1.0, name.as_ptr()) })
    }
}

struct Loader<'a> {
    runtime: &'a Runtime,
    device: DeviceId,
    schedule: &'a Schedule,
    functions: Vec<Handle<CUfunc_st>>,
    workspace_bytes: usize,
}

impl Loaded {
    pub fn new(
        runtime: &Runtime,
        id: DeviceId,
        schedule: &Schedule,
        image: Option<&[u8]>,
    ) -> Result<Self> {
        let device = &runtime.devices[id];
        let _entered = device.context.enter()?;
        let shape = Shape::new(ElementType::U8, &[schedule.constants.len()]);
        let constants = HostArray::from_bytes(shape, &schedule.constants)?;
        let constants = device.put(constants, HostBufferSemantics::ImmutableOnlyDuringCall)?;
        let module = image.map(|image| Module::load(&device.context, image)).transpose()?;
        let mut functions = Vec::new();
        if let Some(module) = &module {
            let function = schedule.kernels.iter().map(|kernel| module.function(&kernel.name));
            functions = function.collect::<Result<_>>()?;
        }
        let mut loader = Loader { runtime, device: id, schedule, functions, workspace_bytes: 0 };
        let tasks = loader.tasks(&schedule.steps)?;
        constants.ready.wait()?;
        Ok(Self { tasks, constants, workspace_bytes: loader.workspace_bytes, _module: module })
    }
}

impl Loader<'_> {
    fn tasks(&mut self, steps: &[Step]) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for step in steps {
            match (self.task(step)?, tasks.last_mut()) {
                (Task::Straight(more, _), Some(Task::Straight(commands, _))) => {
                    commands.extend(more)
                }
                (task, _) => tasks.push(task),
            }
        }
        Ok(tasks)
    }

    fn task(&mut self, step: &Step) -> Result<Task> {
        let straight = |command| Task::Straight(vec![command], Mutex::default());
        Ok(match *step {
            Step::Launch { kernel, blocks, ref arguments } => straight(Command::Launch {
                function: Handle(self.functions[kernel].0),
                blocks,
                threads: self.schedule.kernels[kernel].threads,
                arguments: arguments.clone(),
            }),
            Step::Copy { from, to, bytes } => straight(Command::Copy { from, to, bytes }),
            Step::Product(ref product) => {
                let matmul = Matmul::new(self.runtime.blas(self.device)?, product)?;
                self.workspace_bytes = self.workspace_bytes.max(matmul.workspace_bytes);
                straight(Command::Product(Box::new(matmul)))
            }
            Step::Repeat { trips, ref body } => Task::Repeat { trips, body: self.tasks(body)? },
            Step::While { ref condition, predicate, ref body } => Task::While {
                condition: self.tasks(condition)?,
                predicate,
                body: self.tasks(body)?,
            },
            Step::Case { index, ref branches } => {
                let branches = branches.iter().map(|branch| self.tasks(branch));
                Task::Case { index, branches: branches.collect::<Result<_>>()? }
            }
            Step::External(ref external) => Task::External(external.clone()),
        })
    }
}
