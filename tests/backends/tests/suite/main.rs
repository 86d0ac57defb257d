//! The one suite that every back end passes, and tests of what the host back ends share.
//!
//! To add a back end, add a `suite!` with a function that makes its client.

#[macro_use]
mod harness;

mod buffers;
mod collectives;
mod deferred;
mod effects;
mod exchange;
mod executions;
mod gpu;
mod host;
mod programs;

use ferrule::{Attribute, Client, CpuOptions, PluginOptions};

use harness::{Subject, Wishes};

fn host_options(wishes: Wishes) -> CpuOptions {
    let mut options = CpuOptions::default();
    options.num_devices = Some(wishes.devices);
    options.asynchronous = wishes.asynchronous;
    options
}

fn cpu_client(wishes: Wishes) -> Client {
    ferrule::get_cpu_client(&host_options(wishes)).unwrap()
}

fn interpreter_client(wishes: Wishes) -> Client {
    ferrule::get_interpreter_client_with(&host_options(wishes)).unwrap()
}

/// Our own plugin, behind the loader.
fn plugin_client(wishes: Wishes) -> Client {
    let mut options = PluginOptions::default();
    options.asynchronous = wishes.asynchronous;
    options.values.push(("num_devices".into(), Attribute::Integer(wishes.devices as i64)));
    // SAFETY: the table is a plugin's, and static.
    let plugin = unsafe { ferrule_plugin::Plugin::from_table(ferrule_pjrt::GetPjrtApi()) };
    ferrule::plugin_client(plugin.unwrap(), &options).unwrap()
}

suite!(cpu, crate::cpu_client, never: [], not_yet: []);

suite!(interpreter, crate::interpreter_client, never: [], not_yet: []);

suite!(own_plugin, crate::plugin_client,
    never: [
        custom_calls_reach_their_target: "a plugin has its own targets",
        buffers_reach_their_receivers: "the API has no transfers between processes",
        memory_is_accounted_for: "the API cannot ask for pooled memory to be given back",
    ],
    not_yet: [
        a_failed_replica_is_named_and_the_next_launch_works: "a program with infeed runs only where it was compiled for",
    ],
    would_hang: [
        an_endless_loop_can_be_interrupted: "the API cannot stop a launch",
        an_interrupted_replica_stops_the_others: "the API cannot stop a launch",
    ]
);

suite!(deferred_device, crate::deferred::client,
    never: [
        zero_copy_shares_host_memory: "device memory is separate",
        exports_outlive_their_buffer: "device memory has no address",
        donation_reuses_the_memory: "device memory has no address to compare",
    ],
    not_yet: [
        outfeed_is_written_in_order: "no outfeed",
        channels_reach_host_callbacks: "no host callbacks",
        custom_calls_reach_their_target: "no custom calls",
        unknown_targets_fail_to_compile: "no custom calls",
        each_device_knows_its_place: "no communicator",
        groups_are_formed_in_every_mode: "no communicator",
        collectives_run_within_loops_and_branches: "no communicator",
        launches_from_many_threads_keep_one_order: "no communicator",
        a_failed_replica_is_named_and_the_next_launch_works: "no communicator",
        an_interrupted_replica_stops_the_others: "no communicator",
        replicas_that_disagree_are_told: "no communicator",
        shards_can_be_launched_one_by_one: "no communicator",
        a_refused_sharded_launch_donates_nothing: "no communicator",
        stored_executables_keep_their_devices: "no communicator",
        buffers_reach_their_receivers: "no communicator",
    ]
);

macro_rules! gpu_suites {
    ($($name:ident: $make:path,)*) => {$(
        suite!($name, $make,
            never: [
                zero_copy_shares_host_memory: "device memory is separate",
            ],
            not_yet: [
                buffers_reach_their_receivers: "no transfers between processes",
            ]
        );
    )*};
}

gpu_suites! {
    gpu_bfc: crate::gpu::bfc_client,
    gpu_platform: crate::gpu::platform_client,
    gpu_cuda_async: crate::gpu::cuda_async_client,
}
