//! The manual's Rust snippets. A test in `tests/peers/docs` holds them to the same text.

use ferrule::builder::{XlaBuilder, ops};
use ferrule::{ElementType, Shape};

#[test]
fn runtime() -> Result<(), Box<dyn std::error::Error>> {
    std::env::set_current_dir(env!("CARGO_TARGET_TMPDIR"))?;
    let double = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
        %y = stablehlo.add %x, %x : tensor<3xf32>
        return %y : tensor<3xf32>
    }";
    std::fs::write("double.mlir", double)?;

    let client = ferrule::get_cpu_client(&Default::default())?;
    let double = client.compile(std::fs::read("double.mlir")?, &Default::default())?;
    let x = client.buffer_from_slice(&[1.0_f32, 2.0, 3.0], &[3])?;
    assert_eq!(double.execute(&[&x])?[0].to_vec::<f32>()?, [2.0, 4.0, 6.0]);
    Ok(())
}

#[test]
fn building() -> ferrule::Result<()> {
    let client = ferrule::get_cpu_client(&Default::default())?;

    let builder = XlaBuilder::new("scale");
    let x = ops::parameter(&builder, 0, Shape::new(ElementType::F32, &[3]))?;
    ops::mul(&x, &ops::scalar(&builder, 2.0_f32)?)?;
    let executable = builder.build(None)?.compile(&client, &Default::default())?;

    let x = client.buffer_from_slice(&[1.0_f32, 2.0, 3.0], &[3])?;
    assert_eq!(executable.execute(&[&x])?[0].to_vec::<f32>()?, [2.0, 4.0, 6.0]);
    Ok(())
}
