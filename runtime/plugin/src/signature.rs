//! Asks a plugin what one device takes and gives, where the program does not tell us.
//!
//! The API has no call for the parameters' shapes. They are in the optimized HLO of a plugin that
//! is built on XLA, and otherwise follow from the shardings.

use ferrule_core::host::Alias;
use ferrule_core::{Error, Result, Signature};
use ferrule_ir::{ElementType, Shape};

use crate::abi::proto::{Field, fields, numbers};
use crate::abi::{self, Versioned};
use crate::library::Plugin;

/// The messages in one field.
fn messages(message: &[u8], wanted: u64) -> Result<Vec<&[u8]>> {
    let found = fields(message)?.into_iter().filter_map(|field| match field {
        (number, Field::Bytes(bytes)) if number == wanted => Some(bytes),
        _ => None,
    });
    Ok(found.collect())
}

fn message(outer: &[u8], wanted: u64) -> Result<&[u8]> {
    Ok(messages(outer, wanted)?.pop().unwrap_or_default())
}

fn number(message: &[u8], wanted: u64) -> Result<usize> {
    Ok(numbers(message, wanted)?.pop().unwrap_or(0))
}

/// # Safety
/// The executable must be alive.
pub unsafe fn from_hlo(plugin: &Plugin, executable: *mut abi::Executable) -> Result<Signature> {
    let mut program = abi::Program::new();
    // SAFETY: the first call gives the size of the code, and the second has room for it.
    let (code, format) = unsafe {
        call!(plugin, ExecutableOptimizedProgramArgs { executable, program: &raw mut program })?;
        let mut code = vec![0; program.code_size];
        program.code = code.as_mut_ptr();
        call!(plugin, ExecutableOptimizedProgramArgs { executable, program: &raw mut program })?;
        (code, abi::text(program.format, program.format_size))
    };
    match &*format {
        "hlo" => of_module(&code),
        "hlo_with_config" => of_module(message(&code, 1)?),
        _ => Err(Error::unimplemented(format!("its optimized program is {format}, not HLO"))),
    }
}

/// Reads an `HloModuleProto`.
fn of_module(module: &[u8]) -> Result<Signature> {
    const TUPLE: usize = 13;
    let (program_shape, aliasing) = (message(module, 4)?, message(module, 8)?);
    let result = message(program_shape, 2)?;
    let results = if number(result, 2)? == TUPLE { messages(result, 4)? } else { vec![result] };
    let alias = |entry| Ok(Alias { result: number(entry, 1)?, parameter: number(entry, 2)? });
    Ok(Signature {
        parameters: messages(program_shape, 1)?.into_iter().map(shape).collect::<Result<_>>()?,
        results: results.into_iter().map(shape).collect::<Result<_>>()?,
        aliases: messages(aliasing, 1)?.into_iter().map(alias).collect::<Result<_>>()?,
    })
}

/// Reads a `ShapeProto`. Its element types are numbered otherwise than the API's.
fn shape(message: &[u8]) -> Result<Shape> {
    use ElementType::*;
    let element = match number(message, 2)? {
        same @ (1..=12 | 21 | 22) => abi::BufferType(same as u32).element()?,
        15 => C64,
        16 => BF16,
        18 => C128,
        19 => F8E5M2,
        20 => F8E4M3FN,
        23 => F8E4M3B11FNUZ,
        24 => F8E5M2FNUZ,
        25 => F8E4M3FNUZ,
        26 => S2,
        27 => U2,
        28 => F8E4M3,
        29 => F8E3M4,
        32 => F4E2M1FN,
        33 => F8E8M0FNU,
        13 | 17 => return Err(Error::unimplemented("it takes or gives a tuple or a token")),
        other => return Err(Error::unimplemented(format!("it uses XLA's element type {other}"))),
    };
    if numbers(message, 6)?.contains(&1) {
        return Err(Error::unimplemented("it takes or gives a tensor of bounded size"));
    }
    Ok(Shape::new(element, &numbers(message, 3)?))
}

/// Cuts the shapes of a whole program down to those of one partition.
///
/// # Safety
/// The executable must be alive.
pub unsafe fn from_shardings(
    plugin: &Plugin,
    executable: *mut abi::Executable,
    mut whole: Signature,
) -> Result<Signature> {
    let missing = || Error::unimplemented("it has no Shardings extension");
    // SAFETY: the extension has this type, and its lists live as long as the executable.
    unsafe {
        let extension = plugin.api.extension(abi::ExtensionType::SHARDINGS).ok_or_else(missing)?;
        let extension = &*extension.cast::<abi::ShardingsExtension>();
        let mut ins = call!(@args ShardingsExecutableParameterShardingsArgs { executable });
        let mut outs = call!(@args ShardingsExecutableOutputShardingsArgs { executable });
        plugin.api.outcome(extension
            .shardings_executable_parameter_shardings
            .ok_or_else(missing)?(&mut ins))?;
        plugin.api.outcome(extension
            .shardings_executable_output_shardings
            .ok_or_else(missing)?(&mut outs))?;
        for (shapes, starts, sizes, count) in [
            (&mut whole.parameters, ins.shardings, ins.sharding_sizes, ins.num_parameters),
            (&mut whole.results, outs.shardings, outs.sharding_sizes, outs.num_outputs),
        ] {
            // With no list, all are replicated.
            let count = if starts.is_null() { 0 } else { count };
            let shardings = abi::slice(starts, count).iter().zip(abi::slice(sizes, count));
            for (shape, (&start, &size)) in shapes.iter_mut().zip(shardings) {
                let mut dims = shape.dims().to_vec();
                for (size, tiles) in dims.iter_mut().zip(numbers(abi::slice(start, size), 3)?) {
                    *size = size.div_ceil(tiles.max(1));
                }
                *shape = shape.with_dims(&dims);
            }
        }
    }
    let Signature { parameters, results, aliases } = &mut whole;
    aliases.retain(|it| parameters[it.parameter].byte_size() == results[it.result].byte_size());
    Ok(whole)
}
