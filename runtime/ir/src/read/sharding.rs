//! What meshes, shardings and Shardy's ops mean. In a program of one partition they mean nothing.
//!
//! Text and bytecode both give them as plain attributes:
//!
//! | Thing | Form |
//! |---|---|
//! | Mesh | A symbol, or `{axes = [{name, size}], device_ids}` |
//! | Mesh axis | `{name, sub_axis_info = [size before, size]}` |
//! | Sharding | `{mesh, cuts = [{axes, is_open}], unreduced, reduction}` |

use std::borrow::Cow;
use std::sync::Arc;

use super::assembly::Assembly;
use super::attribute::{Attribute, Attributes};
use super::meaning::{Meaning, checked};
use super::{Statement, hlo_sharding, rewrite};
use crate::diagnostic::{Result, bail, ensure};
use crate::limits::{MAX_GROUP_MEMBERS, MAX_MESH_SIZE, too_many_members};
use crate::op::BinaryOp;
use crate::sharding::{Cut, Manual, Mesh, MeshAxes, MeshAxis, Sharding, ShardingOp};
use crate::{ElementType, Literal, Shape, Type, Values};

impl<'t> Assembly<'t> {
    pub fn is_partitioned(&self) -> bool {
        self.num_partitions.is_some_and(|count| count > 1)
    }

    /// Names a mesh. In a module that states no number of partitions, the first mesh gives it.
    pub fn define_mesh(&mut self, name: Cow<'t, str>, fields: &Attributes<'t>) -> Result<()> {
        let mesh = mesh(fields)?;
        if mesh.size() > 1 {
            self.num_partitions.get_or_insert(mesh.size());
        }
        self.meshes.insert(name, Arc::new(mesh));
        Ok(())
    }

    fn mesh_of(&self, fields: &Attributes<'t>) -> Result<Arc<Mesh>> {
        let name = match fields.find("mesh") {
            Some(Attribute::Fields(inline, _)) => return mesh(inline).map(Arc::new),
            Some(&Attribute::Symbol(symbol)) => self.symbol_name(symbol).into(),
            _ => fields.text("mesh")?,
        };
        match self.meshes.get(&*name) {
            Some(mesh) => Ok(mesh.clone()),
            None => bail!("the mesh @{name} is not defined"),
        }
    }

    fn sharding(&self, attribute: &Attribute<'t>) -> Result<Sharding> {
        let fields = structure(attribute, "a sharding")?;
        let mesh = self.mesh_of(fields)?;
        let cut = |cut| {
            let cut = structure(cut, "the sharding of an axis")?;
            Ok(Cut { along: mesh_axes(&mesh, cut, "axes")?, is_open: cut.flag("is_open")? })
        };
        Ok(Sharding {
            cuts: fields.items("cuts")?.iter().map(cut).collect::<Result<_>>()?,
            unreduced: mesh_axes(&mesh, fields, "unreduced")?,
            reduction: match fields.has("reduction") {
                true => fields.choice("reduction", |name| match name {
                    "sum" => Some(BinaryOp::Add),
                    "max" => Some(BinaryOp::Max),
                    "min" => Some(BinaryOp::Min),
                    _ => None,
                })?,
                false => BinaryOp::Add,
            },
            mesh,
        })
    }

    /// The one or more shardings under `names`, or none if it is absent.
    fn shardings(&self, attributes: &Attributes<'t>, names: &str) -> Result<Vec<Sharding>> {
        match attributes.find(names) {
            None => Ok(Vec::new()),
            Some(Attribute::List(items)) => items.iter().map(|item| self.sharding(item)).collect(),
            Some(one) => Ok(vec![self.sharding(one)?]),
        }
    }

    /// The shardings that a parameter, a result or any op's results are given, in either dialect.
    pub fn stated_shardings(&self, attributes: &Attributes<'t>) -> Result<Vec<Sharding>> {
        if !self.is_partitioned() {
            return Ok(Vec::new());
        }
        if attributes.has("mhlo.sharding") && !attributes.has("sdy.sharding") {
            return hlo_sharding::parse(&attributes.text("mhlo.sharding")?);
        }
        self.shardings(attributes, "sdy.sharding")
    }

    /// Turns a collective's groups into a table, if they are given as axes of a mesh.
    pub fn tabulate_groups(&mut self, attributes: &mut Attributes<'t>) -> Result<()> {
        let Some(groups) = attributes.find_mut("replica_groups") else { return Ok(()) };
        let Attribute::Fields(fields, _) = groups.resolved() else { return Ok(()) };
        let mesh = self.mesh_of(fields)?;
        let axes = mesh_axes(&mesh, fields, "axes")?;
        self.tabulated += mesh.size();
        if self.tabulated > MAX_GROUP_MEMBERS {
            return Err(too_many_members());
        }
        let table = mesh.groups(&axes);
        let shape = Shape::new(ElementType::S64, &[table.len(), table[0].len()]);
        let ids = table.iter().flatten().map(|&id| id as u128);
        *groups = Attribute::Dense(Box::new(Literal::from_bits(shape, ids)));
        Ok(())
    }

    /// Adds a statement of a program that has several partitions.
    pub fn emit_sharded(&mut self, meaning: Meaning, op: Statement<'t>) -> Result<Values> {
        let stated = self.stated_shardings(&op.attributes)?;
        let target = op.attributes.text("call_target_name").unwrap_or_default();
        let kind = match (&meaning, &*target) {
            (Meaning::Constraint, _) => {
                let wanted = self.shardings(&op.attributes, "sharding|out_sharding")?;
                let results = checked(|op, _| Ok(op.operands), op, &mut self.builder)?;
                return Ok(self.constrain(results, wanted));
            }
            (Meaning::ManualComputation, _) => ShardingOp::Manual(self.manual(&op.attributes)?),
            (Meaning::CustomCall, "SPMDFullToShardShape") => ShardingOp::ToPiece,
            (Meaning::CustomCall, "SPMDShardToFullShape") => match stated.into_iter().next() {
                Some(sharding) => ShardingOp::FromPieces(sharding),
                None => bail!("@SPMDShardToFullShape needs a sharding"),
            },
            _ => {
                let count = self.builder.op_count();
                let results = meaning.emit(op, &mut self.builder)?;
                if let Some(partition) = stated.first().and_then(|one| one.mesh.only_partition())
                    && self.builder.op_count() > count
                    && let Some(last) = self.builder.last_mut()
                    && last.kind.reaches_outside()
                {
                    last.kind = ShardingOp::OnPartition { partition, op: last.kind.clone() }.into();
                }
                return Ok(self.constrain(results, stated));
            }
        };
        Ok(rewrite::push(kind.into(), op, &mut self.builder))
    }

    fn constrain(&mut self, mut values: Values, shardings: Vec<Sharding>) -> Values {
        for (value, sharding) in values.iter_mut().zip(shardings) {
            if let tensor @ Type::Tensor(_) = self.builder.type_of(*value)
                && sharding.mesh.size() > 1
            {
                let (kind, types) = (ShardingOp::Constraint(sharding).into(), [tensor.clone()]);
                *value = self.builder.push(kind, &[*value], Vec::new(), types)[0];
            }
        }
        values
    }

    fn manual(&self, attributes: &Attributes<'t>) -> Result<Manual> {
        let mut manual = Manual {
            operands: self.shardings(attributes, "in_shardings")?,
            results: self.shardings(attributes, "out_shardings")?,
            axes: MeshAxes::new(),
        };
        if let Some(mesh) = manual.mesh() {
            manual.axes = mesh_axes(mesh, attributes, "manual_axes")?;
        }
        Ok(manual)
    }
}

fn structure<'a, 't>(attribute: &'a Attribute<'t>, what: &str) -> Result<&'a Attributes<'t>> {
    match attribute.resolved() {
        Attribute::Fields(fields, _) => Ok(fields),
        _ => bail!("expected {what}"),
    }
}

fn mesh(fields: &Attributes<'_>) -> Result<Mesh> {
    let axis = |axis| {
        let axis = structure(axis, "a mesh axis")?;
        Ok((axis.text("name")?.into_owned(), axis.size("size")?))
    };
    let axes = fields.items("axes")?.iter().map(axis).collect::<Result<_>>()?;
    let ids = match fields.has("device_ids") {
        true => fields.integers_up_to("device_ids", MAX_MESH_SIZE)?,
        false => Vec::new(),
    };
    Mesh::new(axes, ids.into_iter().map(|id| id as usize).collect())
}

/// The axes of `mesh` in the list `name`, less those of size 1.
fn mesh_axes(mesh: &Mesh, fields: &Attributes<'_>, name: &str) -> Result<MeshAxes> {
    let mut axes = MeshAxes::new();
    for item in fields.items(name)? {
        let item = structure(item, "a mesh axis")?;
        let name = item.text("name")?;
        let Some((_, mut axis)) = mesh.axes().find(|(known, _)| *known == name) else {
            bail!("the mesh has no axis {name:?}");
        };
        if let [before, size] = item.axes("sub_axis_info")?[..] {
            let span = before.saturating_mul(size);
            ensure!(axis.size.is_multiple_of(span), "{name:?} has no part ({before}){size}");
            axis = MeshAxis { stride: axis.stride * (axis.size / span), size };
        }
        axes.extend((axis.size > 1).then_some(axis));
    }
    mesh.check_axes(axes.iter().copied()).map(|()| axes)
}
