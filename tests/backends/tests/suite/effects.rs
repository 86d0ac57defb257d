//! Cases about the ops that reach outside a program.

use std::sync::Arc;

use ferrule::{Code, CompileOptions, Error};
use ferrule_core::sync::Mutex;

use crate::Subject;
use crate::programs::*;

const CUSTOM_CALL: &str = r#"
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.custom_call @target(%x) {backend_config = "CONFIG"} : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}"#;

pub fn infeed_is_read_in_order(subject: Subject) {
    let client = subject.client();
    let (executable, zeros) = (compile(&client, ADD_INFEED), vector(&client, &[0.0; 2]));
    feed(&client, &[1.0; 2]);
    let results = [(); 3].map(|()| run(&executable, &[&zeros]));
    feed(&client, &[2.0; 2]);
    feed(&client, &[3.0; 2]);
    assert_eq!(results.each_ref().map(values), [[1.0; 2], [2.0; 2], [3.0; 2]]);

    let starved = run(&executable, &[&zeros]).ready().unwrap();
    starved.interrupt();
    assert_fails(starved.wait(), Code::Cancelled, &[]);
}

pub fn outfeed_is_written_in_order(subject: Subject) {
    let client = subject.client();
    let program = r#"
    func.func @main(%x: tensor<2xf32>) {
      %start = stablehlo.after_all : !stablehlo.token
      %y = stablehlo.negate %x : tensor<2xf32>
      %next = "stablehlo.outfeed"(%x, %start) : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
      %end = "stablehlo.outfeed"(%y, %x, %next) : (tensor<2xf32>, tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
      return
    }"#;
    let launch =
        compile(&client, program).execute_on(&[&vector(&client, &[1.0, 2.0])], None).unwrap();
    let next = || -> Vec<Vec<f32>> {
        let entry = client.device(0).unwrap().transfer_from_outfeed().unwrap();
        entry.iter().map(|tensor| tensor.as_slice().unwrap().to_vec()).collect()
    };
    assert_eq!(next(), [[1.0, 2.0]]);
    assert_eq!(next(), [[-1.0, -2.0], [1.0, 2.0]]);
    launch.token.block_until_ready().unwrap();
}

pub fn channels_reach_host_callbacks(subject: Subject) {
    let client = subject.client();
    let program = r#"
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %start = stablehlo.after_all : !stablehlo.token
      %sent = "stablehlo.send"(%x, %start) {
        channel_handle = #stablehlo.channel_handle<handle = 7, type = 2>, is_host_transfer = true
      } : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
      %got:2 = "stablehlo.recv"(%sent) {
        channel_handle = #stablehlo.channel_handle<handle = 8, type = 3>, is_host_transfer = true
      } : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
      return %got#0 : tensor<2xf32>
    }"#;
    let mut options = CompileOptions::default();
    let kept = Arc::new(Mutex::new(Vec::new()));
    let sink = kept.clone();
    options.host_callbacks.on_send(7, move |operands| {
        *sink.lock() = operands[0].bytes.to_vec();
        Ok(())
    });
    assert_fails(client.compile(program, &options), Code::InvalidArgument, &["recv", "channel 8"]);
    options.host_callbacks.on_recv(8, move |results| {
        results[0].bytes.copy_from_slice(&kept.lock());
        results[0].bytes.rotate_left(4);
        Ok(())
    });
    let swap = client.compile(program, &options).unwrap();
    assert_eq!(values(&run(&swap, &[&vector(&client, &[1.0, 2.0])])), [2.0, 1.0]);
}

pub fn custom_calls_reach_their_target(subject: Subject) {
    let client = subject.client();
    let registered = client.register_custom_call("target", |call| match call.config {
        b"swap" => {
            call.results[0].bytes.copy_from_slice(call.operands[0].bytes);
            call.results[0].bytes.rotate_left(4);
            Ok(())
        }
        b"fail" => Err(Error::not_found("the target's own words")),
        _ => panic!("the target's own panic"),
    });
    registered.unwrap();
    assert_fails(
        client.register_custom_call("target", |_| Ok(())),
        Code::AlreadyExists,
        &["@target"],
    );
    let x = vector(&client, &[1.0, 2.0]);
    let call = |config| run(&compile(&client, &CUSTOM_CALL.replace("CONFIG", config)), &[&x]);
    assert_fails(call("fail").block_until_ready(), Code::NotFound, &["own words"]);
    assert_fails(call("panic").block_until_ready(), Code::Internal, &["own panic"]);
    assert_eq!(values(&call("swap")), [2.0, 1.0]);
}

pub fn unknown_targets_fail_to_compile(subject: Subject) {
    let client = subject.client();
    let cases = [
        ("lapack_sgetrf", "LAPACK"),
        ("xla_ffi_python_cpu_callback", "jax.debug.print"),
        ("cusolver_geqrf_ffi", "GPU"),
        ("mystery", "plain ops"),
    ];
    for (target, advice) in cases {
        let refusal =
            client.compile(CUSTOM_CALL.replace("target", target), &CompileOptions::default());
        assert_fails(refusal, Code::Unimplemented, &["3:", target, advice, "Export"]);
    }
}
