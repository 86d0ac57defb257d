//! The strings of `mhlo.sharding`, which is how programs were sharded before Shardy.

use std::sync::Arc;

use super::cursor::Cursor;
use crate::diagnostic::{Result, bail, ensure};
use crate::sharding::{Cut, Mesh, MeshAxes, Sharding};
use crate::{Diagnostic, Dims};

/// Reads one sharding, or a tuple of them. One that leaves the choice open gives none.
pub(super) fn parse(text: &str) -> Result<Vec<Sharding>> {
    let mut cursor = Cursor::new(text);
    let mut shardings = Vec::new();
    let mut read = || {
        cursor.expect(b'{')?;
        if !matches!(cursor.peek(), b'{' | b'}') {
            return sharding(&mut cursor).map(|one| shardings.extend(one));
        }
        while cursor.eat(b'{') {
            shardings.push(sharding(&mut cursor)?.unwrap_or_else(|| Sharding::replicated(0)));
            cursor.eat(b',');
        }
        cursor.expect(b'}')
    };
    match read() {
        Ok(()) => Ok(shardings),
        Err(error) => {
            Err(Diagnostic { message: format!("`mhlo.sharding`: {}", error.message), ..error })
        }
    }
}

/// Reads what follows the opening brace.
fn sharding(cursor: &mut Cursor<'_>) -> Result<Option<Sharding>> {
    let mut sharding = Sharding::replicated(0);
    match cursor.word("a sharding")? {
        "unknown" => return Ok(None),
        "replicated" | "manual" => {}
        "maximal" => {
            cursor.expect_word("device")?;
            cursor.expect(b'=')?;
            sharding.mesh = Arc::new(Mesh::new(Vec::new(), vec![cursor.size()?])?);
        }
        "devices" => sharding = tiled(cursor)?,
        other => bail!("`{other}` is no kind of sharding"),
    }
    cursor.expect(b'}').map(|()| Some(sharding))
}

/// Reads `=[2,4]0,1,...` or `=[2,4]<=[4,2]T(1,0)`. The tiles become the axes of a mesh.
fn tiled(cursor: &mut Cursor<'_>) -> Result<Sharding> {
    cursor.expect(b'=')?;
    let tiles = bracketed(cursor, b'[', b']')?;
    let partitions =
        if cursor.eat_text("<=") { transposed_iota(cursor)? } else { numbers(cursor)?.into_vec() };
    let mesh = grid(&tiles, partitions)?;
    let copies = cursor.eat_word("last_tile_dim_replicate")
        || cursor.eat_text("last_tile_dims={replicated}");
    if cursor.eat_word("last_tile_dims") {
        return Err(Diagnostic::unsupported(
            "partly manual shardings are read only in Shardy's form; export with \
             `jax_use_shardy_partitioner` on",
        ));
    }
    let cuts = mesh.axes().take(tiles.len() - usize::from(copies)).map(|(_, axis)| Cut {
        along: (axis.size > 1).then_some(axis).into_iter().collect(),
        is_open: false,
    });
    Ok(Sharding { cuts: cuts.collect(), mesh: Arc::new(mesh), ..Sharding::replicated(0) })
}

fn transposed_iota(cursor: &mut Cursor<'_>) -> Result<Vec<usize>> {
    let iota = grid(&bracketed(cursor, b'[', b']')?, Vec::new())?;
    let mut axes: MeshAxes = iota.axes().map(|(_, axis)| axis).collect();
    if cursor.eat(b'T') {
        let order = bracketed(cursor, b'(', b')')?;
        let mut sorted = order.clone();
        sorted.sort_unstable();
        ensure!(sorted.into_iter().eq(0..axes.len()), "{order:?} is not a permutation of the axes");
        axes = order.iter().map(|&axis| axes[axis]).collect();
    }
    axes.retain(|axis| axis.size > 1);
    Ok(iota.groups(&axes).concat())
}

fn grid(sizes: &[usize], partitions: Vec<usize>) -> Result<Mesh> {
    let axes = sizes.iter().enumerate().map(|(axis, &size)| (format!("_axis_{axis}"), size));
    Mesh::new(axes.collect(), partitions)
}

fn bracketed(cursor: &mut Cursor<'_>, open: u8, close: u8) -> Result<Dims> {
    cursor.expect(open)?;
    let numbers = numbers(cursor)?;
    cursor.expect(close).map(|()| numbers)
}

fn numbers(cursor: &mut Cursor<'_>) -> Result<Dims> {
    let mut numbers = Dims::from_slice(&[cursor.size()?]);
    while cursor.eat(b',') {
        numbers.push(cursor.size()?);
    }
    Ok(numbers)
}
