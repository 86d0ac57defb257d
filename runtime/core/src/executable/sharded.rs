//! Launching an executable on several devices.

use super::{Executable, Execution, acquire, check_types, release};
use crate::backend::{DeviceBuffers, Shard};
use crate::{Buffer, Device, Error, Event, Result};

impl Executable {
    /// How many copies of the program run together.
    pub fn num_replicas(&self) -> usize {
        self.0.placement.grid.replicas
    }

    /// How many devices share each copy.
    pub fn num_partitions(&self) -> usize {
        self.0.placement.grid.partitions
    }

    /// Device ids, by replica and then by partition; or none, if it runs where its arguments are.
    pub fn device_assignment(&self) -> Option<&[Vec<usize>]> {
        self.0.placement.assignment.as_deref()
    }

    /// Its devices in this process, by replica and then by partition.
    pub fn local_devices(&self) -> Vec<Device> {
        let device = |&(_, id): &_| Device { client: self.0.client.clone(), id };
        self.0.placement.local.iter().map(device).collect()
    }

    /// The replica and partition of each of [`local_devices`](Self::local_devices).
    pub fn local_logical_device_ids(&self) -> Vec<(usize, usize)> {
        let placement = &self.0.placement;
        placement.local.iter().map(|&(rank, _)| placement.grid.place(rank)).collect()
    }

    /// Starts a launch on all its [`local_devices`](Self::local_devices), given the arguments for
    /// each, and returns what each gives. The other processes that it spans must do likewise, and
    /// launch executables in the same order.
    ///
    /// Wrong arguments fail here and consume nothing. If the launch fails on one device, then on
    /// those that wait for it in a collective it fails with an error that names that device.
    pub fn execute_sharded(&self, arguments: &[&[&Buffer]]) -> Result<Vec<Execution>> {
        let local = self.local_ranks()?;
        if arguments.len() != local.len() {
            return Err(Error::invalid_argument(format!(
                "the executable has {} devices in this process, but there are arguments for {}",
                local.len(),
                arguments.len()
            )));
        }
        match self.0.placement.grid.size() {
            1 => Ok(vec![self.execute_on(arguments[0], None)?]),
            _ => self.launch_shards(local, arguments),
        }
    }

    /// Launches on one of several devices. The others must be given their own launches.
    pub(super) fn execute_shard(
        &self,
        arguments: &[&Buffer],
        device: Option<&Device>,
    ) -> Result<Execution> {
        let local = self.local_ranks()?;
        let chosen = match (device, local) {
            (None, &[only]) => only,
            (None, _) => {
                return Err(Error::invalid_argument(format!(
                    "the executable has {} devices in this process, so it needs arguments for \
                     each: use execute_sharded_on_local_devices, or execute_sharded in Rust",
                    local.len()
                )));
            }
            (Some(device), _) => {
                self.0.client.own(device)?;
                *local.iter().find(|&&(_, id)| id == device.id).ok_or_else(|| {
                    Error::invalid_argument(format!("the executable does not run on {device}"))
                })?
            }
        };
        Ok(self.launch_shards(&[chosen], &[arguments])?.remove(0))
    }

    fn local_ranks(&self) -> Result<&[(usize, usize)]> {
        match &self.0.placement.local[..] {
            [] => Err(Error::invalid_argument(format!(
                "the executable runs on the devices {:?}, none of which is in this process",
                self.device_assignment().unwrap_or_default()
            ))),
            local => Ok(local),
        }
    }

    fn launch_shards(
        &self,
        ranks: &[(usize, usize)],
        arguments: &[&[&Buffer]],
    ) -> Result<Vec<Execution>> {
        let (client, grid) = (&self.0.client, self.0.placement.grid);
        let (backend, compiled) = (client.backend()?, self.compiled()?);
        let blame = |rank: usize| {
            move |error: Error| {
                Error::new(error.code(), format!("{}: {}", grid.name(rank), error.message()))
            }
        };
        let mut specialized = None;
        let program = self.program(&compiled, arguments[0], &mut specialized);
        let program = program.map_err(blame(ranks[0].0))?;
        let signature = program.signature();
        let mut shards = Vec::with_capacity(ranks.len());
        for (&(rank, id), arguments) in ranks.iter().zip(arguments) {
            check_types(&signature.parameters, arguments).map_err(blame(rank))?;
            self.check_location(arguments, id).map_err(blame(rank))?;
            let (device, done) = (client.local_index(id)?, Event::ready());
            backend.admit(device)?;
            let (arguments, results) = (DeviceBuffers::new(), DeviceBuffers::new());
            shards.push(Shard { device, rank, arguments, results, done });
        }

        let mut acquired = 0;
        let launched = shards.iter_mut().zip(arguments).try_for_each(|(shard, arguments)| {
            acquire(signature, arguments, &mut shard.arguments).map_err(blame(shard.rank))?;
            acquired += 1;
            Ok(())
        });
        if let Err(error) = launched.and_then(|()| program.launch_shards(&mut shards)) {
            for (shard, arguments) in shards[..acquired].iter().zip(arguments) {
                release(signature, arguments, &shard.arguments);
            }
            return Err(error);
        }
        if !client.0.asynchronous {
            shards.iter().try_for_each(|shard| shard.done.wait())?;
        }
        let finish = |(shard, &(_, id)): (Shard, &_)| {
            self.execution(signature, id, shard.results, shard.done)
        };
        Ok(shards.into_iter().zip(ranks).map(finish).collect())
    }
}
