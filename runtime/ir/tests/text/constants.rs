//! The bits of constants.

use ferrule_ir::{ElementType, Literal, OpKind, Shape};

use crate::{ops, program, read};

fn constant(value: &str, trailer: &str) -> Literal {
    let text = program("", &format!("%c = stablehlo.constant {value}")) + trailer;
    match ops(&read(text)).remove(0) {
        (OpKind::Constant(literal), ..) => literal,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_notation_gives_the_right_bytes() {
    let cases: &[(&str, &[u8])] = &[
        ("dense<-1.5> : tensor<9xf32>", &[0, 0, 0xC0, 0xBF]),
        ("dense<[1, 0xFF80]> : tensor<2xbf16>", &[0x80, 0x3F, 0x80, 0xFF]),
        ("dense<1.0004882812509095> : tensor<f16>", &[0x01, 0x3C]),
        ("dense<[[-128], [255]]> : tensor<2x1xi8>", &[0x80, 0xFF]),
        ("dense<[-1, 7]> : tensor<2xi4>", &[0x0F, 0x07]),
        ("dense<\"0xFF07\"> : tensor<2xi4>", &[0x0F, 0x07]),
        ("dense<18446744073709551615> : tensor<ui64>", &[0xFF; 8]),
        ("dense<[true, false, 1]> : tensor<3xi1>", &[1, 0, 1]),
        ("dense<\"0x010001\"> : tensor<3xi1>", &[1, 0, 1]),
        ("dense<\"0x0501\"> : tensor<9xi1>", &[1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ("dense<\"0xFF\"> : tensor<200xi1>", &[1]),
        ("dense<(1.0,-2.0)> : tensor<complex<f32>>", &[0, 0, 0x80, 0x3F, 0, 0, 0, 0xC0]),
        ("dense<> : tensor<0x3xf32>", &[]),
        ("dense<[[], []]> : tensor<2x0xf32>", &[]),
        ("dense<1.0> : tensor<0xf32>", &[]),
    ];
    for &(text, bytes) in cases {
        assert_eq!(constant(text, "").bytes(), bytes, "{text}");
    }
}

#[test]
fn resources_at_the_end_of_the_file_are_found() {
    let trailer = r#"{-# dialect_resources: { builtin: { a: "0x0400000001", w.0: "0x020000000100FFFF" } } #-}"#;
    assert_eq!(constant("dense_resource<w.0> : tensor<2xi16>", trailer).bytes(), [1, 0, 255, 255]);
}

#[test]
fn any_bits_of_any_type_survive_printing() {
    let mut random = fastrand::Rng::with_seed(1);
    for &element in ElementType::ALL {
        for dims in [&[][..], &[0, 2], &[4, 25], &[101]] {
            let shape = Shape::new(element, dims);
            let bits =
                (0..shape.element_count()).map(|_| random.u128(..) >> (128 - element.bits()));
            let literal = Literal::from_bits(shape, bits);
            assert_eq!(constant(&literal.to_string(), ""), literal);
        }
    }
}
