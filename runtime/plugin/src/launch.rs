//! Runs a plugin's executables.

use std::ptr;
use std::sync::Arc;

use ferrule_core::backend::{DeviceBuffer, DeviceBuffers, DeviceId, Program, Shard};
use ferrule_core::{Code, Error, Event, Result, Signature};

use crate::abi;
use crate::buffer::{Origin, PluginMemory};
use crate::channels::{Ports, Traffic};
use crate::connection::{Connection, Handle};
use crate::event::{Work, follow};

/// An executable, which its launches keep alive.
pub struct Loaded {
    pub connection: Arc<Connection>,
    pub handle: Handle<abi::LoadedExecutable>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let (plugin, executable) = (self.connection.plugin, self.handle.0);
        // SAFETY: this is the handle's last use.
        _ = unsafe { call!(plugin, LoadedExecutableDestroyArgs { executable }) };
    }
}

pub struct PluginProgram {
    pub loaded: Arc<Loaded>,
    pub signature: Signature,
    /// Its devices in this process, in the plugin's order. None, if it runs on any one.
    pub devices: Vec<DeviceId>,
    pub traffic: Arc<Traffic>,
    pub code_bytes: usize,
    pub temp_bytes: usize,
}

/// What the plugin gave for each shard.
struct Started {
    results: Vec<Vec<*mut abi::Buffer>>,
    events: Vec<*mut abi::Event>,
}

fn handle(buffer: &DeviceBuffer) -> *mut abi::Buffer {
    buffer.memory_as::<PluginMemory>().handle.0
}

impl PluginProgram {
    /// Which arguments the plugin may consume: those that are donated and that, on every device,
    /// nothing else can see. It copies the others where it needs to.
    fn release_donations(&self, shards: &mut [&mut Shard]) -> Vec<bool> {
        let mut consumed = vec![false; self.signature.parameters.len()];
        for position in self.signature.aliases.iter().map(|alias| alias.parameter) {
            consumed[position] = shards.iter_mut().all(|shard| {
                let argument = &mut shard.arguments[position];
                argument.is_exclusive() && !argument.memory_as::<PluginMemory>().is_being_read()
            });
            for shard in shards.iter().filter(|_| consumed[position]) {
                shard.arguments[position].memory_as::<PluginMemory>().unpin();
            }
        }
        consumed
    }

    fn execute(
        &self,
        shards: &[&mut Shard],
        consumed: &[bool],
        ports: &[Ports],
        execute_device: *mut abi::Device,
    ) -> Result<Started> {
        let Loaded { connection, handle: executable } = &*self.loaded;
        let arguments: Vec<Vec<_>> =
            shards.iter().map(|shard| shard.arguments.iter().map(handle).collect()).collect();
        if arguments.iter().flatten().any(|argument| argument.is_null()) {
            return Err(Error::aborted("an argument was never made"));
        }
        let kept: Vec<_> =
            (0..).zip(consumed).filter(|(_, gone)| !**gone).map(|(at, _)| at).collect();
        let sends: Vec<_> = ports.iter().map(|each| each.sends.as_ptr()).collect();
        let recvs: Vec<_> = ports.iter().map(|each| each.recvs.as_ptr()).collect();
        let mut options = call!(@args ExecuteOptions {
            non_donatable_input_indices: kept.as_ptr(),
            num_non_donatable_input_indices: kept.len(),
            send_callbacks: sends.as_ptr(),
            recv_callbacks: recvs.as_ptr(),
            num_send_ops: ports[0].sends.len(),
            num_recv_ops: ports[0].recvs.len(),
            use_major_to_minor_data_layout_for_callbacks: true,
        });
        let mut started = Started {
            results: vec![vec![ptr::null_mut(); self.signature.results.len()]; shards.len()],
            events: vec![ptr::null_mut(); shards.len()],
        };
        let argument_lists: Vec<_> = arguments.iter().map(Vec::as_ptr).collect();
        let output_lists: Vec<_> = started.results.iter_mut().map(Vec::as_mut_ptr).collect();
        let _in_turn = (shards.len() > 1).then(|| connection.launching.lock());
        // SAFETY: each list has the length that goes with it and outlives the call, every handle is
        // alive, and the caller keeps the ports until the events.
        unsafe {
            call!(
                connection.plugin,
                LoadedExecutableExecuteArgs {
                    executable: executable.0,
                    options: &raw mut options,
                    argument_lists: argument_lists.as_ptr(),
                    num_devices: shards.len(),
                    num_args: consumed.len(),
                    output_lists: output_lists.as_ptr(),
                    device_complete_events: started.events.as_mut_ptr(),
                    execute_device,
                }
            )
        }?;
        Ok(started)
    }
}

impl Program for PluginProgram {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn code_bytes(&self) -> usize {
        self.code_bytes
    }

    fn temp_bytes(&self) -> usize {
        self.temp_bytes
    }

    fn launch(
        &self,
        device: DeviceId,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Result<Event> {
        let (own, done) = (std::mem::take(arguments), Event::ready());
        let mut shard =
            [Shard { device, rank: 0, arguments: own, results: DeviceBuffers::new(), done }];
        let outcome = self.launch_shards(&mut shard);
        let [shard] = shard;
        *arguments = shard.arguments;
        results.extend(shard.results);
        outcome.map(|()| shard.done)
    }

    fn launch_shards(&self, shards: &mut [Shard]) -> Result<()> {
        let connection = &self.loaded.connection;
        let mut shards: Vec<_> = shards.iter_mut().collect();
        shards.sort_by_key(|shard| self.devices.iter().position(|&each| each == shard.device));
        let execute_device = match &shards[..] {
            [] => return Ok(()),
            all if all.iter().map(|shard| &shard.device).eq(&self.devices) => ptr::null_mut(),
            [one] if self.traffic.transfers.is_empty() => connection.device(one.device),
            _ => {
                return Err(Error::unimplemented(
                    "on a plugin, a program with feeds or host callbacks runs only on the devices \
                     that it was compiled for, all together; set the options' device_assignment",
                ));
            }
        };
        let consumed = self.release_donations(&mut shards);
        let (mut works, mut ports) = (Vec::new(), Vec::new());
        for shard in &mut shards {
            let (work, done) = Work::start(shard.arguments.iter().map(|argument| &argument.ready));
            ports.push(Ports::new(&self.traffic, connection, shard.device, &work));
            works.push(work);
            for argument in &shard.arguments {
                argument.memory_as::<PluginMemory>().add_reader(&done);
            }
            shard.done = done;
        }

        // Some plugins say at once what others say by the event. Ours is the event, unless the
        // request itself was refused.
        let started = self.execute(&shards, &consumed, &ports, execute_device);
        if let Err(why) = &started {
            let arguments = || shards.iter().flat_map(|shard| &shard.arguments);
            let has_failed = |argument: &DeviceBuffer| {
                handle(argument).is_null() || matches!(argument.ready.outcome(), Some(Err(_)))
            };
            let is_the_launchs =
                why.code() == Code::ResourceExhausted || arguments().any(has_failed);
            works.iter().for_each(|work| work.finish(Err(why.clone())));
            if !is_the_launchs {
                return Err(why.clone());
            }
        }
        let mut origins = vec![Origin::Allocated; self.signature.results.len()];
        for alias in self.signature.aliases.iter().filter(|alias| consumed[alias.parameter]) {
            origins[alias.result] = Origin::Donated;
        }
        for (at, ((shard, work), ports)) in shards.into_iter().zip(works).zip(ports).enumerate() {
            for (position, (shape, &origin)) in
                self.signature.results.iter().zip(&origins).enumerate()
            {
                let result =
                    started.as_ref().map_or(ptr::null_mut(), |it| it.results[at][position]);
                // SAFETY: the launch made this buffer for this device, with the signature's shape.
                let memory =
                    unsafe { PluginMemory::adopt(connection, shard.device, shape, result, origin) };
                shard
                    .results
                    .push(DeviceBuffer { memory: Arc::new(memory), ready: shard.done.clone() });
            }
            let Ok(started) = &started else { continue };
            connection.devices[shard.device].launches.lock().push(shard.done.clone());
            let holds = (self.loaded.clone(), ports);
            // SAFETY: the launch made this event.
            unsafe {
                follow(connection.plugin, started.events[at], move |outcome| {
                    // First, so that whoever is woken can be the last to hold the client.
                    drop(holds);
                    work.finish(outcome);
                });
            }
        }
        Ok(())
    }
}
