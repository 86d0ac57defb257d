//! Different ways to write and save the same program.

use ferrule_ir::op::{BinaryOp, WindowAxis};
use ferrule_ir::{Builder, Donation, ElementType, OpKind, Shape, Type};

use crate::{EVERY_OP, assert_round_trips, ops, program, read};

fn names(text: &str) -> Vec<&'static str> {
    ops(&read(text)).iter().map(|(kind, ..)| kind.name()).collect()
}

#[test]
fn every_op_round_trips() {
    let module = read(EVERY_OP);
    assert_round_trips(&module);
    assert!(!module.is_static());
    assert_eq!((module.name.as_str(), module.num_replicas), ("every_op", Some(1)));
    let again = read(module.to_string());
    for module in [module, again] {
        let donations = &module.functions[module.entry].donations;
        assert_eq!(donations, &[(0, Donation::ToResult(0)), (1, Donation::Anywhere)]);
    }
}

#[test]
fn a_convolution_keeps_each_attribute() {
    let convolution = ops(&read(EVERY_OP)).into_iter().find_map(|(kind, ..)| match kind {
        OpKind::Convolution(convolution) => Some(convolution),
        _ => None,
    });
    let op = convolution.unwrap();
    let window = WindowAxis {
        size: 3,
        stride: 2,
        pad_low: 1,
        pad_high: -1,
        base_dilation: 2,
        window_dilation: 3,
        reversed: true,
    };
    assert_eq!(op.window, [window]);
    assert_eq!((op.input_batch, op.input_spatial[0], op.input_feature), (0, 1, 2));
    assert_eq!(
        (op.kernel_spatial[0], op.kernel_input_feature, op.kernel_output_feature),
        (0, 1, 2)
    );
    assert_eq!((op.output_batch, op.output_feature, op.output_spatial[0]), (0, 1, 2));
    assert_eq!((op.feature_groups, op.batch_groups), (2, 1));
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let marked = format!("\u{feff}{EVERY_OP}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let utf32 = |text: &str, bytes: fn(u32) -> [u8; 4]| {
        text.chars().map(u32::from).flat_map(bytes).collect()
    };
    let saved: [(&str, Vec<u8>); 16] = [
        ("CRLF", EVERY_OP.replace('\n', "\r\n").into()),
        ("CR", EVERY_OP.replace('\n', "\r").into()),
        ("tabs", EVERY_OP.replace("  ", "\t").into()),
        ("no-break spaces", EVERY_OP.replace("  ", "\u{a0}\u{a0}").into()),
        ("comments", EVERY_OP.replace('\n', " // \"é <{(\n\n").into()),
        ("one line", EVERY_OP.lines().skip(1).collect::<Vec<_>>().join(" ").into()),
        ("end-of-file mark", format!("{EVERY_OP}\x1a").into()),
        ("colours", EVERY_OP.replace("tensor", "\x1b[1;32mtensor\x1b[0m").into()),
        ("Latin-1", EVERY_OP.chars().map(|c| c as u8).collect()),
        ("UTF-8 with a mark", marked.clone().into()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16LE without a mark", utf16(EVERY_OP, u16::to_le_bytes)),
        ("UTF-16BE without a mark", utf16(EVERY_OP, u16::to_be_bytes)),
        ("UTF-32LE", utf32(&marked, u32::to_le_bytes)),
        ("UTF-32BE", utf32(&marked, u32::to_be_bytes)),
    ];
    let clean = read(EVERY_OP).to_string();
    for (how, bytes) in saved {
        assert_eq!(read(bytes).to_string(), clean, "{how}");
    }
}

#[test]
fn generic_pretty_and_aliased_text_agree() {
    let pretty = "func.func @flip(%x: tensor<2xf32> {jax.buffer_donor = true}) -> tensor<2xf32> {
        %y = stablehlo.reverse %x, dims = [0] : tensor<2xf32>
        return %y : tensor<2xf32> }";
    let generic = r#"!v = tensor<2xf32>
        #axes = dense<0> : tensor<1xi64>
        "builtin.module"() ({
          "func.func"() <{arg_attrs = [{jax.buffer_donor = true}], function_type = (!v) -> !v, sym_name = "main"}> ({
          ^bb0(%arg0: !v loc(#late)):
            %0 = "stablehlo.reverse"(%arg0) {dimensions = #axes} : (!v) -> !v loc(fused["a", "b>"])
            "func.return"(%0) : (!v) -> ()
          }) : () -> ()
        }) : () -> ()
        #late = loc(unknown)"#;
    assert_eq!(read(generic).to_string(), read(pretty).to_string());
    assert!(read(pretty).is_static());
}

#[test]
fn one_device_annotations_leave_no_ops() {
    let body = r#"%0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{replicated}"} : (tensor<2xf32>) -> tensor<2xf32>
        %1 = sdy.reshard %0 <@mesh, [{"x", ?}]> : tensor<2xf32>
        sdy.sharding_group %1 group_id=0 : tensor<2xf32>
        %3 = sdy.named_computation<"f">(%1) (%y: tensor<2xf32>) {
          %z = stablehlo.negate %y : tensor<2xf32>
          sdy.return %z : tensor<2xf32>
        } : (tensor<2xf32>) -> tensor<2xf32>"#;
    let plain = program("%x: tensor<2xf32>", "%z = stablehlo.negate %x : tensor<2xf32>");
    assert_eq!(read(program("%x: tensor<2xf32>", body)).to_string(), read(plain).to_string());
}

#[test]
fn operands_are_widened_before_a_reduction_or_a_mixed_product() {
    let sum = "%0 = stablehlo.reduce(%x init: %s) applies stablehlo.add across dimensions = [0] : (tensor<2xf16>, tensor<f16>) -> tensor<f32>";
    assert_eq!(
        names(&program("%x: tensor<2xf16>, %s: tensor<f16>", sum)),
        ["convert", "convert", "reduce", "add"]
    );
    let dot = "%0 = stablehlo.dot %x, %y : (tensor<2xf8E5M2>, tensor<2xf32>) -> tensor<f32>";
    assert_eq!(
        names(&program("%x: tensor<2xf8E5M2>, %y: tensor<2xf32>", dot)),
        ["convert", "dot_general"]
    );
}

#[test]
fn the_builder_infers_types_and_refuses_what_the_verifier_would() {
    let vector = |size| Type::from(Shape::new(ElementType::F32, &[size]));
    let mut builder = Builder::default();
    let (short, long) = (builder.parameter(vector(2)), builder.parameter(vector(3)));
    let joined =
        builder.add(OpKind::Concatenate { axis: 0 }, &[short, long], Vec::new(), &[]).unwrap();
    assert_eq!(builder.type_of(joined[0]), &vector(5));
    let error =
        builder.add(OpKind::Binary(BinaryOp::Add), &[short, long], Vec::new(), &[]).unwrap_err();
    assert_eq!(error.to_string(), "add: sizes differ: tensor<2xf32> and tensor<3xf32>");
}
