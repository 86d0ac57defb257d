//! The list of cases, and how a back end is put through them.
//!
//! A case that a back end cannot pass is listed as a gap, with the reason. A listed gap that passes
//! fails too. Only one that would never end is not tried.

use ferrule::Client;

/// What a case asks of its client.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub devices: usize,
    pub asynchronous: bool,
}

/// Makes the clients of one back end.
#[derive(Clone, Copy)]
pub struct Subject(pub fn(Wishes) -> Client);

impl Subject {
    pub fn client(self) -> Client {
        self.with_devices(1)
    }

    pub fn with_devices(self, devices: usize) -> Client {
        self.0(Wishes { devices, asynchronous: true })
    }

    pub fn synchronous(self) -> Client {
        self.0(Wishes { devices: 1, asynchronous: false })
    }
}

/// A case that a back end cannot pass, the reason, and whether trying it comes to an end.
pub type Gap = (&'static str, &'static str, bool);

pub fn run_case(name: &str, case: fn(Subject), subject: Subject, gaps: &[Gap]) {
    let Some(&(_, reason, ends)) = gaps.iter().find(|gap| gap.0 == name) else {
        return case(subject);
    };
    let passes = ends && std::panic::catch_unwind(|| case(subject)).is_ok();
    assert!(!passes, "{name} passes, but is listed as a gap: {reason}");
}

macro_rules! cases {
    ($subject:expr, $gaps:expr, $($module:ident: [$($case:ident,)*],)*) => {
        $($(
            #[test]
            fn $case() {
                crate::harness::run_case(stringify!($case), crate::$module::$case, $subject, $gaps);
            }
        )*)*
    };
}

macro_rules! suite {
    (
        $name:ident, $make:path,
        never: [$($never:ident: $why:literal,)*],
        not_yet: [$($later:ident: $lack:literal,)*]
        $(, would_hang: [$($endless:ident: $cause:literal,)*])?
    ) => {
        mod $name {
            const GAPS: &[crate::harness::Gap] = &[
                $((stringify!($never), $why, true),)*
                $((stringify!($later), $lack, true),)*
                $($((stringify!($endless), $cause, false),)*)?
            ];
            // A gap must name a case.
            const _: &[fn()] = &[$($never,)* $($later,)* $($($endless,)*)?];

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
