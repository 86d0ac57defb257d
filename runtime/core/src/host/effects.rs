//! What a program reaches outside itself: linked when it is compiled, called when it runs.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use ferrule_ir::op::{Channel, CustomCall};
use ferrule_ir::{Diagnostic, Module, Op, OpKind};

use super::HostDevice;
use super::feed::check_infeed;
use super::memory::copy_array;
use super::{Effects, Tensor, TensorMut};
use crate::callbacks::CustomCallTarget;
use crate::collective::{Exchange, Member, Operands};
use crate::sync::Mutex;
use crate::{Cancel, Code, CustomCallArguments, Error, Event, HostArray, HostCallbacks, Result};

/// How often a launch that waits at a feed looks whether it was cancelled.
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

type Targets = HashMap<String, Arc<CustomCallTarget>>;

/// The functions that a back end's programs may call, by name.
#[derive(Default)]
pub struct CustomCalls(Mutex<Targets>);

impl CustomCalls {
    /// Adds one under a new name.
    pub fn register(&self, target: &str, function: Arc<CustomCallTarget>) -> Result<()> {
        let mut targets = self.0.lock();
        if targets.contains_key(target) {
            return Err(Error::already_exists(format!("the custom call @{target} is registered")));
        }
        targets.insert(target.to_owned(), function);
        Ok(())
    }

    /// Finds a function for every op of a program that needs one.
    pub fn link(&self, module: &Module, channels: &HostCallbacks) -> Result<Links> {
        let targets = self.0.lock().clone();
        Links::new(module, &targets, channels)
    }
}

/// The user's functions that one program calls.
pub struct Links {
    targets: Targets,
    channels: HostCallbacks,
}

impl Links {
    fn new(module: &Module, registry: &Targets, channels: &HostCallbacks) -> Result<Self> {
        let mut links = Self { targets: Targets::new(), channels: channels.clone() };
        let mut regions: Vec<_> =
            module.functions.values().map(|function| &function.body).collect();
        while let Some(region) = regions.pop() {
            for op in &region.ops {
                regions.extend(&op.regions);
                links.link(op, registry, &module.files)?;
            }
        }
        Ok(links)
    }

    fn link(&mut self, op: &Op, registry: &Targets, files: &[String]) -> Result<()> {
        let refuse = |code, why: String| {
            Err(Error::new(code, Diagnostic::invalid(why).at(op.location).among(files).to_string()))
        };
        let (name, Channel { id, is_host_transfer }, has_callback) = match &op.kind {
            OpKind::CustomCall(call) => {
                let Some(function) = registry.get(&call.target) else {
                    return refuse(Code::Unimplemented, unknown_target(&call.target));
                };
                self.targets.insert(call.target.clone(), function.clone());
                return Ok(());
            }
            OpKind::Send(channel) => {
                ("send", *channel, self.channels.sends.contains_key(&channel.id))
            }
            OpKind::Recv(channel) => {
                ("recv", *channel, self.channels.recvs.contains_key(&channel.id))
            }
            _ => return Ok(()),
        };
        if !is_host_transfer {
            let why =
                format!("{name}: only host transfers are supported, and channel {id} is not one");
            return refuse(Code::Unimplemented, why);
        }
        if !has_callback {
            let why = format!("{name}: the compile options have no host callback for channel {id}");
            return refuse(Code::InvalidArgument, why);
        }
        Ok(())
    }
}

/// Says what a target is, as far as its name tells, and how to do without it.
fn unknown_target(target: &str) -> String {
    let named = |parts: &[&str]| parts.iter().any(|part| target.contains(part));
    let advice = if named(&["lapack_", "blas_"]) {
        "is a LAPACK routine inside jaxlib, but not one of the `_ffi` ones that jax.numpy.linalg \
         calls today. Export the program again with a current JAX"
    } else if named(&["python_cpu_callback", "python_gpu_callback", "PythonCallback"]) {
        "calls back into the Python process that lowered the program (jax.debug.print, \
         pure_callback or io_callback). Export without the callback, and return its values instead"
    } else if named(&[
        "cusolver",
        "cublas",
        "cudnn",
        "cu_",
        "hip",
        "triton",
        "mosaic",
        "tpu_custom",
    ]) {
        "is a kernel for a GPU or TPU that only XLA has. Export with \
         jax.export.export(f, platforms=[\"cpu\"]), with plain jax.numpy in place of Pallas kernels"
    } else {
        "is not StableHLO, but a function that the exporter expects XLA or a library to provide. \
         Export that step as plain ops (in JAX, write it with jax.numpy or jax.lax)"
    };
    format!(
        "custom_call: the target @{target} {advice}. A program can also supply it, with \
         register_custom_call_target in Python or Client::register_custom_call in Rust"
    )
}

/// The surroundings of one launch.
pub(super) struct Surroundings<'a> {
    pub(super) links: &'a Links,
    pub(super) device: &'a HostDevice,
    pub(super) role: &'a Role,
    pub(super) cancel: &'a Cancel,
}

/// What one device is to the others of its launch.
#[derive(Default)]
pub(super) struct Role {
    pub(super) rank: usize,
    /// For a program with collectives.
    pub(super) member: Option<Arc<dyn Member>>,
}

fn unlinked() -> Error {
    Error::internal("the compiler made an effect that the program does not have")
}

/// Hides what recycled memory held from code that we did not write.
fn clear(results: &mut [TensorMut<'_>]) {
    results.iter_mut().for_each(|result| result.bytes.fill(0));
}

impl Surroundings<'_> {
    fn pause(&self, until: &Event) -> Result<()> {
        until.wait_timeout(CANCEL_INTERVAL);
        self.cancel.check()
    }
}

impl Effects for Surroundings<'_> {
    fn rank(&self) -> usize {
        self.role.rank
    }

    unsafe fn exchange(
        &self,
        exchange: &Exchange,
        inputs: &[*const u8],
        outputs: &[*mut u8],
    ) -> Result<()> {
        let member = self.role.member.as_ref().ok_or_else(unlinked)?;
        let operands = Operands { inputs, outputs, stream: ptr::null_mut(), cancel: self.cancel };
        // SAFETY: the caller's promise, and a member in host memory is done when it returns.
        unsafe { member.exchange(exchange, &operands) }
    }

    fn infeed(&self, results: &mut [TensorMut<'_>]) -> Result<()> {
        let entry = self.device.infeed.pop(|change| self.pause(change))?;
        check_infeed(results.iter().map(|it| it.shape), entry.iter().map(|(shape, _)| shape))?;
        for (result, (shape, block)) in results.iter_mut().zip(&entry) {
            // SAFETY: the block holds a tensor of this shape.
            let bytes = unsafe { std::slice::from_raw_parts(block.as_ptr(), shape.byte_size()) };
            result.bytes.copy_from_slice(bytes);
        }
        Ok(())
    }

    fn outfeed(&self, operands: &[Tensor<'_>]) -> Result<()> {
        let copy = |operand: &Tensor<'_>| {
            let array = HostArray::from_bytes(operand.shape.clone(), operand.bytes)?;
            Ok((operand.shape.clone(), copy_array(&self.device.pool, &array)?))
        };
        let entry = operands.iter().map(copy).collect::<Result<_>>()?;
        self.device.outfeed.push(entry, |change| self.pause(change))
    }

    fn send(&self, channel: i64, operands: &[Tensor<'_>]) -> Result<()> {
        self.links.channels.sends.get(&channel).ok_or_else(unlinked)?(operands)
    }

    fn recv(&self, channel: i64, results: &mut [TensorMut<'_>]) -> Result<()> {
        clear(results);
        self.links.channels.recvs.get(&channel).ok_or_else(unlinked)?(results)
    }

    fn custom_call(
        &self,
        call: &CustomCall,
        operands: &[Tensor<'_>],
        results: &mut [TensorMut<'_>],
    ) -> Result<()> {
        clear(results);
        let function = self.links.targets.get(&call.target).ok_or_else(unlinked)?;
        function(CustomCallArguments { config: &call.config, operands, results })
    }
}
