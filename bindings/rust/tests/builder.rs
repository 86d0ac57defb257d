//! The builder from Rust. Python's tests cover each op.

use ferrule::builder::{Type, XlaBuilder, XlaComputation, XlaOp, ops};
use ferrule::{Code, ElementType, Result, Shape};

fn computation(shape: &Type, write: fn(&XlaOp) -> Result<XlaOp>) -> Result<XlaComputation> {
    let builder = XlaBuilder::new("part");
    builder.build(Some(&write(&ops::parameter(&builder, 0, shape.clone())?)?))
}

#[test]
fn a_loop_calls_a_rust_function() -> Result<()> {
    let scalar = Type::from(Shape::scalar(ElementType::U8));
    let below = computation(&scalar, |x| ops::lt(x, &ops::scalar(x.builder(), 20_u8)?))?;
    let grow = computation(&scalar, |x| {
        ops::custom_call(x.builder(), "scale", &[x], x.shape().clone(), &[3], false)
    })?;
    let builder = XlaBuilder::new("powers");
    ops::while_loop(&below, &grow, &ops::parameter(&builder, 0, scalar)?)?;
    let built = builder.build(None)?;

    let client = ferrule::get_cpu_client(&Default::default())?;
    client.register_custom_call("scale", |call| {
        call.results[0].bytes[0] = call.operands[0].bytes[0] * call.config[0];
        Ok(())
    })?;
    for computation in [XlaComputation::parse(built.to_string())?, built] {
        let executable = computation.compile(&client, &Default::default())?;
        let results = executable.execute(&[&client.buffer_from_slice(&[1_u8], &[])?])?;
        assert_eq!(results[0].to_vec::<u8>()?, [27]);
    }
    Ok(())
}

#[test]
fn an_error_names_the_callers_line() -> Result<()> {
    let x = ops::parameter(&XlaBuilder::new("wrong"), 0, Shape::new(ElementType::F32, &[2, 3]))?;
    let (error, line) = (ops::transpose(&x, &[0, 0]).unwrap_err(), line!());
    assert_eq!(error.code(), Code::InvalidArgument);
    assert!(error.message().starts_with(&format!("{}:{line}: transpose: ", file!())), "{error}");
    Ok(())
}
