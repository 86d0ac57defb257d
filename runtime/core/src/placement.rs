//! Which devices an executable runs on.

use ferrule_ir::Grid;

use crate::{Client, CompileOptions, Error, Result, Source};

/// The devices of an executable.
pub(crate) struct Placement {
    pub(crate) grid: Grid,
    /// By replica and then by partition. Only a program of one device can do without.
    pub(crate) assignment: Option<Vec<Vec<usize>>>,
    /// Whether the assignment is the client's choice, which another client would make anew.
    pub(crate) is_default: bool,
    /// The rank and the id of each device in this process, by rank.
    pub(crate) local: Vec<(usize, usize)>,
}

/// Options left at 1 give way to the program's own count, and a program of 1 can be repeated.
fn count(name: &str, option: usize, stated: usize) -> Result<usize> {
    match (option, stated) {
        (0, _) => Err(Error::invalid_argument(format!("{name} must be at least 1"))),
        (1, count) | (count, 1) => Ok(count),
        _ if option == stated => Ok(option),
        _ => Err(Error::invalid_argument(format!(
            "{name} is {option} in the compile options, but the program's mhlo.{name} is {stated}"
        ))),
    }
}

fn check_assignment(client: &Client, assignment: &[Vec<usize>], grid: Grid) -> Result<()> {
    let Grid { replicas, partitions } = grid;
    if assignment.len() != replicas || assignment.iter().any(|row| row.len() != partitions) {
        return Err(Error::invalid_argument(format!(
            "the device assignment {assignment:?} does not fit {replicas} replicas of {partitions} \
             partitions"
        )));
    }
    let mut is_taken = vec![false; client.device_count()];
    for &id in assignment.iter().flatten() {
        let device = client.device(id)?;
        if std::mem::replace(&mut is_taken[id], true) {
            return Err(Error::invalid_argument(format!(
                "the device assignment {assignment:?} has {device} twice"
            )));
        }
    }
    Ok(())
}

/// Places a program, and leaves its final counts and devices in `source` and `options`.
pub(crate) fn prepare(
    client: &Client,
    source: &mut Source,
    options: &mut CompileOptions,
) -> Result<Placement> {
    // What we cannot read, the back end may: it reports the error if it cannot either.
    let module = source.module().ok();
    let stated = module.map_or(Grid::SINGLE, |module| module.grid());
    let grid = Grid {
        replicas: count("num_replicas", options.num_replicas, stated.replicas)?,
        partitions: count("num_partitions", options.num_partitions, stated.partitions)?,
    };
    let is_default = options.device_assignment.is_none();
    if is_default && grid != Grid::SINGLE {
        let assignment = client.default_device_assignment(grid.replicas, grid.partitions)?;
        options.device_assignment = Some(assignment);
    }
    (options.num_replicas, options.num_partitions) = (grid.replicas, grid.partitions);
    let assignment = options.device_assignment.clone();
    let local = match &assignment {
        Some(assignment) => {
            check_assignment(client, assignment, grid)?;
            let ids = assignment.iter().flatten().copied().enumerate();
            ids.filter(|(_, id)| client.0.local_ids.contains(id)).collect()
        }
        None => vec![(0, client.0.local_ids.start)],
    };
    if let Some(module) = module {
        let is_stated = module.num_replicas.and(module.num_partitions).is_some();
        if grid != stated || (module.has_collectives() && !is_stated) {
            source.replace_module(module.for_grid(grid)?);
        }
    }
    Ok(Placement { grid, assignment, is_default, local })
}
