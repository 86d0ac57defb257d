//! The back-end suite on XLA's CPU plugin, which is in the folder that `PJRT_PACKAGE` names.

#[macro_use]
#[path = "../suite/harness.rs"]
mod harness;

#[path = "../suite/buffers.rs"]
mod buffers;
#[path = "../suite/collectives.rs"]
mod collectives;
#[path = "../suite/effects.rs"]
mod effects;
#[path = "../suite/executions.rs"]
mod executions;
mod programs;

use std::path::PathBuf;

use ferrule::{Attribute, Client, PluginOptions};

use harness::{Subject, Wishes};

fn library() -> PathBuf {
    let folder = std::env::var_os("PJRT_PACKAGE").expect("`make test-peers` sets PJRT_PACKAGE");
    PathBuf::from(folder).join("xla_cpu_pjrt.so")
}

fn client(wishes: Wishes) -> Client {
    let mut options = PluginOptions::default();
    options.asynchronous = wishes.asynchronous;
    options.values.push(("cpu_device_count".into(), Attribute::Integer(wishes.devices as i64)));
    // SAFETY: this is XLA's own plugin.
    unsafe { ferrule::get_plugin_client(library(), &options) }.unwrap()
}

suite!(xla_cpu, crate::client,
    never: [
        custom_calls_reach_their_target: "a plugin has its own targets",
        buffers_reach_their_receivers: "the API has no transfers between processes",
        unknown_targets_fail_to_compile: "XLA words the refusal itself",
        failures_reach_every_dependent: "XLA reports a launch's failure as INTERNAL, whatever its code",
        every_element_type_comes_back: "its version has no 6-bit floats; tests/peers has the other types",
        each_device_knows_its_place: "XLA's partitioner refuses partition_id outside a manual computation",
    ],
    not_yet: [
        outfeed_is_written_in_order: "this plugin has no host transfers",
        channels_reach_host_callbacks: "this plugin has no host transfers",
    ],
    would_hang: [
        an_endless_loop_can_be_interrupted: "the API cannot stop a launch",
        an_interrupted_replica_stops_the_others: "the API cannot stop a launch",
        infeed_is_read_in_order: "this plugin has no host transfers, and the gate cannot be interrupted",
        a_failed_replica_is_named_and_the_next_launch_works: "XLA's collectives wait for a missing replica",
        replicas_that_disagree_are_told: "XLA's collectives wait for a missing replica",
        shards_can_be_launched_one_by_one: "XLA's collectives wait for a missing replica",
    ]
);
