//! Metrics in Prometheus's text format. No label holds a user's text.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrule_core::Code;
use ferrule_core::sync::Mutex;
use ferrule_proto::Method;
use ferrule_proto::ferrule::coordination::{NodeState, StatusResponse};

use crate::operator::{STATES, state_name};

#[derive(Default)]
pub(super) struct Counters {
    calls: Mutex<BTreeMap<(Method, &'static str), u64>>,
    strangers: AtomicU64,
}

impl Counters {
    pub fn count_call(&self, method: Method, failure: Option<Code>) {
        *self.calls.lock().entry((method, failure.map_or("OK", Code::name))).or_default() += 1;
    }

    pub fn count_stranger(&self) {
        self.strangers.fetch_add(1, Ordering::Relaxed);
    }

    pub fn render(&self, status: &StatusResponse) -> String {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# HELP ferrule_{name} {help}\n# TYPE ferrule_{name} {kind}\n");
            text.extend(samples.iter().map(|(labels, n)| format!("ferrule_{name}{labels} {n}\n")));
        };
        let one = |value: u64| vec![(String::new(), value as f64)];
        let seconds = |millis: Option<u64>| vec![(String::new(), millis.unwrap_or(0) as f64 / 1e3)];
        let nodes = |state| status.nodes.iter().filter(move |node| node.state() == state);

        let by_state = STATES.map(|state| {
            (format!("{{state=\"{}\"}}", state_name(state)), nodes(state).count() as f64)
        });
        family("nodes", "Nodes in each state.", by_state.into());
        family(
            "oldest_heartbeat_age_seconds",
            "The longest silence of a running node.",
            seconds(nodes(NodeState::Running).filter_map(|node| node.heartbeat_age_ms).max()),
        );
        family("open_barriers", "Barriers not yet ended.", one(status.barriers.len() as u64));
        family(
            "oldest_barrier_age_seconds",
            "How long the oldest open barrier has been open.",
            seconds(status.barriers.iter().map(|barrier| barrier.age_ms).max()),
        );
        family("keys", "Keys in the store.", one(status.keys));
        family("store_bytes", "Bytes counted against the store's limit.", one(status.store_bytes));
        family("waiting_calls", "Calls that are held.", one(status.waiting_calls));
        family(
            "preempted",
            "1 once the job has a preemption notice.",
            one(status.preempted.into()),
        );
        let calls = self.calls.lock().clone().into_iter().map(|((method, code), count)| {
            (format!("{{method=\"{}\",code=\"{code}\"}}", method.name()), count as f64)
        });
        family("calls_total", "Calls answered.", calls.collect());
        family(
            "unauthenticated_total",
            "Requests and handshakes refused for their token or certificate.",
            one(self.strangers.load(Ordering::Relaxed)),
        );
        text
    }
}
