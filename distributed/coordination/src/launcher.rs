//! Finding a process's place in its job from the variables that its launcher set.
//!
//! Only variables and `/etc/hosts` are read. No address is probed.

use std::net::{Ipv6Addr, TcpListener};

use ferrule_core::{Error, Result};

use crate::options::split_address;
use crate::{Client, ClientOptions, Secret, Service, ServiceOptions};

/// Ports derived from a job's name: below those that kernels hand out, and below torchrun's.
const PORTS: std::ops::Range<u32> = 20_000..29_000;

/// Where a process stands in its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The address at which every node reaches the coordinator.
    pub address: String,
    /// This process's id.
    pub node_id: u32,
    /// The number of processes.
    pub num_nodes: u32,
    /// None if the coordinator was named, and so runs elsewhere.
    hosting: Option<Hosting>,
}

/// How node 0 runs the coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Hosting {
    job_name: String,
    is_one_host: bool,
}

/// What a launcher says.
#[derive(Default)]
struct Facts {
    node_id: Option<u32>,
    num_nodes: Option<u32>,
    /// How many of the nodes are on this host.
    local_nodes: Option<u32>,
    first_host: Option<String>,
    /// The same on all nodes, and different for jobs that run side by side.
    job_name: String,
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            let wrong = format!("{name} is {text:?}, which is not a whole number in range");
            text.parse().map_err(|_| Error::invalid_argument(wrong))
        };
        self.text(name).map(parse).transpose()
    }

    fn joined(&self, names: &[&str]) -> String {
        names.iter().filter_map(|name| self.text(name)).collect::<Vec<_>>().join("/")
    }

    /// Inner launchers come first: torchrun and mpirun are often started by Slurm or in a pod.
    fn facts(&self, hosts_file: &str) -> Result<Facts> {
        if self.text("RANK").is_some() && self.text("WORLD_SIZE").is_some() {
            let names = ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"];
            return Ok(Facts {
                node_id: self.number("RANK")?,
                num_nodes: self.number("WORLD_SIZE")?,
                local_nodes: self.number("LOCAL_WORLD_SIZE")?,
                first_host: None,
                job_name: self.joined(&names),
            });
        }
        if let Some(node_id) = self.number("OMPI_COMM_WORLD_RANK")? {
            // `JOB;tcp://ADDRESS,ADDRESS:PORT` is mpirun's own host, where rank 0 runs by default.
            let uri = self.text("OMPI_MCA_orte_hnp_uri").unwrap_or_default();
            let hosts = uri.split_once("tcp://").map_or("", |(_, rest)| rest);
            let mut hosts = hosts.split([':', ';']).next().unwrap_or_default().split(',');
            return Ok(Facts {
                node_id: Some(node_id),
                num_nodes: self.number("OMPI_COMM_WORLD_SIZE")?,
                local_nodes: self.number("OMPI_COMM_WORLD_LOCAL_SIZE")?,
                first_host: hosts
                    .find(|ip| !ip.is_empty() && !ip.starts_with("127."))
                    .map(Into::into),
                job_name: self.joined(&["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"]),
            });
        }
        // Only srun sets this. A batch script has SLURM_PROCID too, but is one process.
        if let Some(hosts) = self.text("SLURM_STEP_NODELIST") {
            let num_nodes = self.number("SLURM_STEP_NUM_TASKS")?.or(self.number("SLURM_NTASKS")?);
            return Ok(Facts {
                node_id: self.number("SLURM_PROCID")?,
                num_nodes,
                local_nodes: num_nodes.filter(|_| !hosts.contains([',', '['])),
                first_host: Some(first_slurm_host(&hosts)),
                job_name: self.joined(&["SLURM_JOB_ID", "SLURM_STEP_ID"]),
            });
        }
        if let Some(node_id) = self.number::<u32>("JOB_COMPLETION_INDEX")? {
            let pod = self.text("HOSTNAME").unwrap_or_default();
            let job = pod.strip_suffix(&format!("-{node_id}"));
            let mut names = hosts_file.split_whitespace();
            let domain = names.find_map(|name| name.strip_prefix(&pod)?.strip_prefix('.'));
            return Ok(Facts {
                node_id: Some(node_id),
                num_nodes: self.number("WORLD_SIZE")?,
                local_nodes: Some(1),
                first_host: job.map(|job| format!("{job}-0.{}", domain.unwrap_or(job))),
                job_name: job.unwrap_or_default().into(),
            });
        }
        Ok(Facts::default())
    }
}

/// The first of a list such as `gpu[03-05,9]-ib,login`.
fn first_slurm_host(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    while let Some((before, after)) = rest.split_once('[').filter(|(text, _)| !text.contains(',')) {
        let (choices, tail) = after.split_once(']').unwrap_or((after, ""));
        host.extend([before, choices.split([',', '-']).next().unwrap_or_default()]);
        rest = tail;
    }
    host + rest.split(',').next().unwrap_or_default()
}

impl Placement {
    /// Reads the variables of `ferrule launch`, torchrun, Open MPI, Slurm or a Kubernetes indexed
    /// Job. What is given here wins over them.
    pub fn detect(
        address: Option<&str>,
        node_id: Option<u32>,
        num_nodes: Option<u32>,
    ) -> Result<Self> {
        let lookup = |name: &str| match name {
            "FERRULE_COORDINATOR" if address.is_some() => address.map(Into::into),
            "FERRULE_NODE_ID" if node_id.is_some() => node_id.map(|id| id.to_string()),
            "FERRULE_NUM_NODES" if num_nodes.is_some() => num_nodes.map(|count| count.to_string()),
            _ => std::env::var(name).ok(),
        };
        Self::read(&Variables(&lookup), &std::fs::read_to_string("/etc/hosts").unwrap_or_default())
    }

    fn read(variables: &Variables<'_>, hosts_file: &str) -> Result<Self> {
        let facts = variables.facts(hosts_file)?;
        let missing = |text: &str| Error::failed_precondition(text);
        let node_id = variables.number("FERRULE_NODE_ID")?.or(facts.node_id).ok_or_else(|| {
            missing(
                "no launcher's variables are set: start this program with `ferrule launch`, \
                 torchrun, mpirun, srun or as a Kubernetes indexed Job, or set \
                 FERRULE_COORDINATOR, FERRULE_NODE_ID and FERRULE_NUM_NODES",
            )
        })?;
        let num_nodes = variables.number("FERRULE_NUM_NODES")?.or(facts.num_nodes);
        let num_nodes = num_nodes
            .ok_or_else(|| missing("the number of nodes is not known: set FERRULE_NUM_NODES"))?;
        if node_id >= num_nodes {
            let text = format!("there is no node {node_id} in a job of {num_nodes} nodes");
            return Err(Error::invalid_argument(text));
        }
        if let Some(address) = variables.text("FERRULE_COORDINATOR") {
            return Ok(Self { address, node_id, num_nodes, hosting: None });
        }

        let first_host = variables.text("MASTER_ADDR").or(facts.first_host);
        let is_loopback = first_host.as_deref().is_some_and(|host| {
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        });
        let is_one_host = num_nodes == 1 || facts.local_nodes == Some(num_nodes) || is_loopback;
        let host = match first_host {
            _ if is_one_host => "127.0.0.1".into(),
            Some(host) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]"),
            Some(host) => host,
            None => {
                return Err(missing(
                    "node 0's host is not known: set MASTER_ADDR to it, or FERRULE_COORDINATOR \
                     to the address of a coordinator that runs elsewhere",
                ));
            }
        };
        let derived = PORTS.start + crc32fast::hash(facts.job_name.as_bytes()) % PORTS.len() as u32;
        let port = variables.number::<u16>("FERRULE_PORT")?.map_or(derived, u32::from);
        // A worker left over from before torchrun's restart must not join the new attempt.
        let attempt = variables.text("TORCHELASTIC_RESTART_COUNT").filter(|_| is_one_host);
        let job_name = facts.job_name + &attempt.map_or(String::new(), |count| format!("/{count}"));
        let hosting = Some(Hosting { job_name, is_one_host });
        Ok(Self { address: format!("{host}:{port}"), node_id, num_nodes, hosting })
    }

    /// Starts the coordinator if it is this node's to run, and makes a client that has yet to
    /// connect. The coordinator gets the client's token and certificates.
    pub fn prepare(
        &self,
        mut service: ServiceOptions,
        mut client: ClientOptions,
    ) -> Result<(Option<Service>, Client)> {
        let mut started = None;
        if let Some(Hosting { job_name, is_one_host }) = &self.hosting {
            client.token = Secret::or_env(client.token.as_ref())?;
            if !is_one_host && client.token.is_none() && client.tls.is_none() {
                return Err(Error::failed_precondition(
                    "a job on several hosts needs a secret: set FERRULE_TOKEN to the same random \
                     text on every host",
                ));
            }
            (client.job_name, client.host_node) = (Some(job_name.clone()), Some(0));
            if self.node_id == 0 {
                (service.token, service.tls) = (client.token.clone(), client.tls.clone());
                service.job_name = client.job_name.clone();
                started = Some(self.host(*is_one_host, service)?);
            }
        }
        Ok((started, Client::new(&self.address, self.node_id, client)?))
    }

    fn host(&self, is_one_host: bool, options: ServiceOptions) -> Result<Service> {
        let (host, port) = split_address(&self.address)?;
        // Node 0's own idea of its name is often a loopback address, so it is not what is bound.
        let host = match is_one_host {
            true => host,
            false if TcpListener::bind("[::1]:0").is_ok() => "[::]",
            false => "0.0.0.0",
        };
        Service::start(&format!("{host}:{port}"), self.num_nodes, options).map_err(|error| {
            let hint = if error.code() == ferrule_core::Code::Unavailable {
                "; FERRULE_PORT names another port"
            } else {
                ""
            };
            Error::new(error.code(), format!("{}{hint}", error.message()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(variables: &str) -> Result<Placement> {
        let lookup = |name: &str| {
            let mut pairs = variables.split_whitespace().filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        let hosts = "127.0.0.1 localhost\n10.1.2.3\ttrain-2.peers.ml.svc.cluster.local\ttrain-2\n";
        Placement::read(&Variables(&lookup), hosts)
    }

    #[test]
    fn each_launcher_is_understood() {
        for (variables, host) in [
            (
                "FERRULE_COORDINATOR=c:1 FERRULE_NODE_ID=2 FERRULE_NUM_NODES=4 RANK=0 WORLD_SIZE=1",
                "c",
            ),
            ("RANK=2 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=1", "127.0.0.1"),
            ("RANK=2 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a SLURM_STEP_NODELIST=b", "a"),
            ("RANK=2 WORLD_SIZE=4 MASTER_ADDR=fd00::1", "fd00::1"),
            (
                "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 \
                 OMPI_MCA_orte_hnp_uri=7.0;tcp://127.0.0.1,10.0.0.5,10.1.0.5:4100",
                "10.0.0.5",
            ),
            ("SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_STEP_NODELIST=gpu[03-05,9]-ib,x", "gpu03-ib"),
            ("SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_STEP_NODELIST=a-1,b[1-2]", "a-1"),
            ("SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_STEP_NODELIST=r[1,2]n[07-09]", "r1n07"),
            ("SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_STEP_NODELIST=gpu3", "127.0.0.1"),
            (
                "JOB_COMPLETION_INDEX=2 HOSTNAME=train-2 FERRULE_NUM_NODES=4",
                "train-0.peers.ml.svc.cluster.local",
            ),
            ("JOB_COMPLETION_INDEX=2 HOSTNAME=a-b-2 FERRULE_NUM_NODES=4", "a-b-0.a-b"),
        ] {
            let placement = place(variables).unwrap();
            assert_eq!((placement.node_id, placement.num_nodes), (2, 4), "{variables}");
            assert_eq!(split_address(&placement.address).unwrap().0, host, "{variables}");
        }
    }

    #[test]
    fn jobs_side_by_side_get_ports_of_their_own() {
        let address = |rest| place(&format!("RANK=0 WORLD_SIZE=1 {rest}")).unwrap().address;
        assert_ne!(address("MASTER_PORT=29500"), address("MASTER_PORT=29501"));
        assert_eq!(address("MASTER_PORT=29500 FERRULE_PORT=7"), "127.0.0.1:7");
    }

    #[test]
    fn what_is_missing_is_named() {
        for (variables, named) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=4", "ferrule launch"),
            ("JOB_COMPLETION_INDEX=2 HOSTNAME=train-2", "FERRULE_NUM_NODES"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "MASTER_ADDR"),
            ("RANK=x WORLD_SIZE=2", "RANK"),
            ("RANK=2 WORLD_SIZE=2", "no node 2"),
        ] {
            let error = place(variables).unwrap_err();
            assert!(error.message().contains(named), "{error}");
        }
    }
}
