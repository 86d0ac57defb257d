//! Who works with whom, given which ranks share a host.

use std::collections::BTreeMap;

/// The most ranks that exchange small messages directly.
const FAN: usize = 16;

/// One rank's view of the tree that small operations climb. Ranks meet in teams, first within each
/// host and then across hosts, and the lowest rank of a team goes on to the next level.
pub(super) struct Tree {
    /// The teams that this rank is in, from the bottom up.
    pub(super) teams: Vec<Vec<usize>>,
    /// The ranks that are left at the top, where each tells all the others.
    pub(super) top: Vec<usize>,
}

impl Tree {
    /// None if all ranks would be at the top.
    fn new(rank: usize, hosts: &[Vec<usize>]) -> Option<Self> {
        let (mut clusters, mut teams) = (hosts.to_vec(), Vec::new());
        loop {
            if clusters.iter().all(|cluster| cluster.len() == 1) {
                clusters = vec![clusters.concat()];
            }
            if clusters.len() == 1 && clusters[0].len() <= FAN {
                return (!teams.is_empty()).then(|| Self { teams, top: clusters.remove(0) });
            }
            let mut level = clusters.iter().flat_map(|cluster| cluster.chunks(FAN));
            teams.extend(level.find(|team| team.contains(&rank)).map(<[_]>::to_vec));
            for cluster in &mut clusters {
                *cluster = cluster.iter().copied().step_by(FAN).collect();
            }
        }
    }
}

/// How large data crosses the network once for each host. Every rank has an agent on each other
/// host, which combines what that host has for it, and hands round what it has for that host.
pub(super) struct Agents {
    /// This rank's agents.
    pub(super) own: Vec<usize>,
    /// For each rank of this host, the ranks that it is the agent of, itself among them.
    pub(super) wards: BTreeMap<usize, Vec<usize>>,
}

impl Agents {
    /// None if there is one host, or no two ranks share one.
    fn new(rank: usize, hosts: &[Vec<usize>]) -> Option<Self> {
        let all = hosts.concat();
        if hosts.len() == 1 || hosts.len() == all.len() {
            return None;
        }
        let agent = |host: &[usize], at: usize| match host.contains(&all[at]) {
            true => all[at],
            false => host[at % host.len()],
        };
        let home = hosts.iter().find(|host| host.contains(&rank))?;
        let at = all.iter().position(|&each| each == rank)?;
        let own = hosts.iter().map(|host| agent(host, at)).filter(|&it| it != rank).collect();
        let mut wards = BTreeMap::<_, Vec<_>>::new();
        for (at, &ward) in all.iter().enumerate() {
            wards.entry(agent(home, at)).or_default().push(ward);
        }
        Some(Self { own, wards })
    }

    /// How many rounds it takes for every rank of this host to serve each of its wards.
    pub(super) fn turns(&self) -> usize {
        self.wards.values().map(Vec::len).max().unwrap_or(0)
    }

    /// The ward that a rank of this host serves in one of those rounds.
    pub(super) fn ward(&self, agent: usize, turn: usize) -> Option<usize> {
        self.wards[&agent].get(turn).copied()
    }
}

/// `hosts[r]` is a number that rank `r` has in common with the ranks on its host.
pub(super) fn arrange(rank: usize, hosts: &[u32]) -> (Option<Tree>, Option<Agents>) {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    hosts.iter().enumerate().for_each(|(rank, host)| members.entry(host).or_default().push(rank));
    let mut hosts: Vec<_> = members.into_values().collect();
    hosts.sort_unstable();
    (Tree::new(rank, &hosts), Agents::new(rank, &hosts))
}
