//! CPU kernels for the ops that are not loops or products.
//!
//! A region of a known form, such as an addition or a comparison of keys, is recognised by its
//! structure and runs as native vector code. Any other is called through an [`ElementFunction`].

mod fft;
mod indexing;
mod linalg;
mod rng;
mod sort;
mod support;
mod window;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Kernel, Target};
use ferrule_ir::{Function, Op, OpKind, Region, ValueId};

use support::Planner;
pub use support::region::ElementFunction;

/// Plans a verified `op` of `function` that holds no calls.
///
/// The kernel's inputs are the op's operands, dense, and then `captures`: the outer values that its
/// regions use. `compile` is asked only for regions of no known form; what it returns is passed
/// every capture, after the region's parameters.
///
/// Scatter alone works in place: its outputs must already hold its first operands, whose inputs it
/// does not read.
pub fn plan(
    function: &Function,
    op: &Op,
    captures: &[ValueId],
    target: Target,
    compile: &dyn Fn(&Region) -> Result<Box<dyn ElementFunction>>,
) -> Result<Box<dyn Kernel>> {
    let planner = Planner { function, op, captures: captures.len(), target, compile };
    if op.results.iter().all(|&result| function.shape(result).element_count() == 0) {
        return Ok(Box::new(support::Nothing));
    }
    match &op.kind {
        OpKind::Gather { axes, .. } => indexing::gather(&planner, axes),
        OpKind::Scatter { axes } => indexing::scatter(&planner, axes, None),
        OpKind::Reduce { axes } => window::reduce(&planner, axes),
        OpKind::ReduceWindow(window) => window::reduce_window(&planner, window),
        OpKind::SelectAndScatter(window) => window::select_and_scatter(&planner, window),
        OpKind::RngBitGenerator(algorithm) => rng::plan(&planner, *algorithm),
        OpKind::Sort { axis } => sort::sort(&planner, *axis),
        OpKind::TopK { .. } => sort::top_k(&planner),
        OpKind::Fft { kind, lengths } => fft::plan(&planner, *kind, lengths),
        OpKind::Cholesky { lower } => linalg::cholesky(&planner, *lower),
        OpKind::TriangularSolve(solve) => linalg::triangular_solve(&planner, solve),
        OpKind::Linalg(routine) => linalg::routine(&planner, *routine),
        other => Err(Error::unimplemented(format!("the CPU has no kernel for {other:?}"))),
    }
}

/// Plans a `scatter` of one operand whose updates are the result of `gather`, and never stores those.
///
/// The kernel's inputs are the scatter's operand and indices, the gather's operand and indices, and
/// then `captures`. It works in place as for [`plan`], on memory that no other input may overlap.
pub fn plan_scatter_of_gather(
    function: &Function,
    scatter: &Op,
    gather: &Op,
    captures: &[ValueId],
    target: Target,
    compile: &dyn Fn(&Region) -> Result<Box<dyn ElementFunction>>,
) -> Result<Box<dyn Kernel>> {
    let planner = |op| Planner { function, op, captures: captures.len(), target, compile };
    match (&scatter.kind, &gather.kind) {
        (OpKind::Scatter { axes }, OpKind::Gather { axes: gathered, .. })
            if scatter.operands[2..] == gather.results[..] =>
        {
            indexing::scatter(&planner(scatter), axes, Some((&planner(gather), gathered)))
        }
        _ => Err(Error::internal("only the gather of a scatter's updates can be fused into it")),
    }
}
