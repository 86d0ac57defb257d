//! The one suite that every back end passes, and tests of what the host back ends share.
//!
//! To add a back end, add a `suite!` with a function that makes its client. A case that it cannot
//! pass is listed as a gap, with the reason. A listed gap that passes fails too.

mod buffers;
mod collectives;
mod deferred;
mod effects;
mod exchange;
mod executions;
mod gpu;
mod host;
mod programs;

use ferrule::{Client, CpuOptions};

/// What a case asks of its client.
#[derive(Clone, Copy)]
struct Wishes {
    devices: usize,
    asynchronous: bool,
}

/// Makes the clients of one back end.
#[derive(Clone, Copy)]
struct Subject(fn(Wishes) -> Client);

impl Subject {
    fn client(self) -> Client {
        self.with_devices(1)
    }

    fn with_devices(self, devices: usize) -> Client {
        self.0(Wishes { devices, asynchronous: true })
    }

    fn synchronous(self) -> Client {
        self.0(Wishes { devices: 1, asynchronous: false })
    }
}

fn run_case(name: &str, case: fn(Subject), subject: Subject, gaps: &[(&str, &str)]) {
    let Some((_, reason)) = gaps.iter().find(|(gap, _)| *gap == name) else { return case(subject) };
    let outcome = std::panic::catch_unwind(|| case(subject));
    assert!(outcome.is_err(), "{name} passes, but is listed as a gap: {reason}");
}

macro_rules! cases {
    ($subject:expr, $gaps:expr, $($module:ident: [$($case:ident,)*],)*) => {
        $($(
            #[test]
            fn $case() {
                crate::run_case(stringify!($case), crate::$module::$case, $subject, $gaps);
            }
        )*)*
    };
}

macro_rules! suite {
    ($name:ident, $make:path, never: [$($never:ident: $why:literal,)*], not_yet: [$($later:ident: $lack:literal,)*]) => {
        mod $name {
            const GAPS: &[(&str, &str)] =
                &[$((stringify!($never), $why),)* $((stringify!($later), $lack),)*];
            // A gap must name a case.
            const _: &[fn()] = &[$($never,)* $($later,)*];

            cases!(crate::Subject($make), GAPS,
                buffers: [
                    every_element_type_comes_back,
                    strided_arrays_come_back_dense,
                    a_copied_source_may_change_at_once,
                    a_transfer_lets_go_of_its_source,
                    zero_copy_shares_host_memory,
                    deleted_buffers_refuse_use,
                    buffers_move_between_devices,
                    buffers_move_between_clients,
                    memory_is_accounted_for,
                    exports_outlive_their_buffer,
                ],
                executions: [
                    results_chain_without_waiting,
                    a_synchronous_client_waits,
                    wrong_arguments_are_named,
                    wrong_programs_are_located,
                    programs_run_where_they_are_placed,
                    tuples_are_flattened,
                    donation_consumes_the_argument,
                    donation_reuses_the_memory,
                    donation_spares_other_readers,
                    donation_never_writes_the_users_memory,
                    a_refused_launch_donates_nothing,
                    one_of_several_racing_donors_wins,
                    running_launches_keep_what_they_need,
                    failures_reach_every_dependent,
                    an_endless_loop_can_be_interrupted,
                    too_much_memory_is_an_error,
                    executables_survive_serialization,
                    the_first_stored_format_loads,
                    polymorphic_programs_take_any_size,
                ],
                collectives: [
                    each_device_knows_its_place,
                    groups_are_formed_in_every_mode,
                    collectives_run_within_loops_and_branches,
                    launches_from_many_threads_keep_one_order,
                    a_failed_replica_is_named_and_the_next_launch_works,
                    an_interrupted_replica_stops_the_others,
                    replicas_that_disagree_are_told,
                    shards_can_be_launched_one_by_one,
                    a_refused_sharded_launch_donates_nothing,
                    stored_executables_keep_their_devices,
                    buffers_reach_their_receivers,
                ],
                effects: [
                    infeed_is_read_in_order,
                    outfeed_is_written_in_order,
                    channels_reach_host_callbacks,
                    custom_calls_reach_their_target,
                    unknown_targets_fail_to_compile,
                ],
            );
        }
    };
}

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

suite!(cpu, crate::cpu_client, never: [], not_yet: []);

suite!(interpreter, crate::interpreter_client, never: [], not_yet: []);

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
