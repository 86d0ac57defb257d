//! Prints shardings in Shardy's syntax, each with its mesh inline.

use std::fmt::{self, Display, Formatter};

use super::Quoted;
use crate::diagnostic::Commas;
use crate::op::BinaryOp;
use crate::sharding::{Cut, Manual, Mesh, MeshAxis, Sharding};

impl Display for Mesh {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axes =
            self.axes().map(|(name, axis)| format!("{}={}", Quoted(name.as_bytes()), axis.size));
        write!(f, "mesh<[{}]", Commas(axes))?;
        if !self.order().is_empty() {
            write!(f, ", device_ids={:?}", self.order())?;
        }
        f.write_str(">")
    }
}

/// `"x"`, or `"x":(2)4` for the part of size 4 that follows one of size 2.
fn axis_names<'a>(mesh: &'a Mesh, axes: &'a [MeshAxis]) -> impl Iterator<Item = String> + Clone {
    axes.iter().filter_map(|&part| {
        let (name, axis) = mesh.name_of(part)?;
        let (name, before) =
            (Quoted(name.as_bytes()), axis.stride * axis.size / (part.stride * part.size));
        Some(if part == axis {
            name.to_string()
        } else {
            format!("{name}:({before}){}", part.size)
        })
    })
}

impl Display for Sharding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let cut = |cut: &Cut| {
            let names = axis_names(&self.mesh, &cut.along).chain(cut.is_open.then(|| "?".into()));
            format!("{{{}}}", Commas(names))
        };
        write!(f, "<{}, [{}]", self.mesh, Commas(self.cuts.iter().map(cut)))?;
        if !self.unreduced.is_empty() {
            let reduction = match self.reduction {
                BinaryOp::Max => "max",
                BinaryOp::Min => "min",
                _ => "",
            };
            let names = Commas(axis_names(&self.mesh, &self.unreduced));
            write!(f, ", unreduced={reduction}{{{names}}}")?;
        }
        f.write_str(">")
    }
}

pub(super) fn per_value(shardings: impl Iterator<Item: Display> + Clone) -> String {
    format!("#sdy.sharding_per_value<[{}]>", Commas(shardings))
}

/// An op has a sharding for each result, or one if it has no results.
pub(super) fn on_partition(partition: usize, results: usize) -> String {
    per_value(std::iter::repeat_n(
        format!("<mesh<[], device_ids=[{partition}]>, []>"),
        results.max(1),
    ))
}

pub(super) fn manual_axes(manual: &Manual) -> String {
    let names = manual.mesh().into_iter().flat_map(|mesh| axis_names(mesh, &manual.axes));
    format!("#sdy<manual_axes{{{}}}>", Commas(names))
}
