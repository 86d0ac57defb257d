//! Cases about compiling, launching, ordering and donating.

use std::sync::Arc;
use std::time::Duration;

use ferrule::{Buffer, Code, CompileOptions, HostArray, HostBufferSemantics};

use crate::Subject;
use crate::buffers::lend;
use crate::programs::*;

pub fn results_chain_without_waiting(subject: Subject) {
    let client = subject.client();
    let (add, step) = (compile(&client, ADD), vector(&client, &[1.0, 2.0]));
    let mut total = run(&compile(&client, ADD_INFEED), &[&step]);
    for _ in 0..10 {
        total = run(&add, &[&total, &step]);
    }
    let last = add.execute_on(&[&total, &step], None).unwrap();
    assert!(!last.token.event().is_complete());
    feed(&client, &[100.0, 200.0]);
    last.token.block_until_ready().unwrap();
    assert!(last.results[0].ready().unwrap().is_complete());
    assert_eq!(values(&last.results[0]), [112.0, 224.0]);
}

pub fn a_synchronous_client_waits(subject: Subject) {
    let client = subject.synchronous();
    let (executable, x) = (compile(&client, ADD_INFEED), vector(&client, &[1.0, 2.0]));
    std::thread::scope(|scope| {
        let launch = scope.spawn(|| run(&executable, &[&x]));
        // Long enough for a client that does not wait to return, on a loaded machine too.
        for _ in 0..100 {
            std::thread::sleep(Duration::from_millis(5));
            assert!(!launch.is_finished());
        }
        feed(&client, &[1.0, 1.0]);
        assert!(launch.join().unwrap().ready().unwrap().is_complete());
    });
}

pub fn wrong_arguments_are_named(subject: Subject) {
    let client = subject.client();
    let (add, x) = (compile(&client, ADD), vector(&client, &[1.0, 2.0]));
    let refused = |arguments: &[&Buffer], words| {
        assert_fails(add.execute(arguments), Code::InvalidArgument, words)
    };
    refused(&[&x], &["expects 2", "got 1"]);
    refused(&[&x, &vector(&client, &[1.0])], &["parameter 1", "tensor<2xf32>", "tensor<1xf32>"]);
    let integers = client.buffer_from_slice(&[1, 2], &[2]).unwrap();
    refused(&[&integers, &x], &["parameter 0", "tensor<2xf32>", "tensor<2xi32>"]);
    add.delete();
    refused(&[&x, &x], &["deleted"]);
    assert_eq!(client.live_executables(), []);
}

pub fn wrong_programs_are_located(subject: Subject) {
    let (client, mut options) = (subject.client(), CompileOptions::default());
    let wrong = ADD.replace("%y: tensor<2xf32>", "%y: tensor<3xf32>");
    assert_fails(client.compile(wrong, &options), Code::InvalidArgument, &["3:", "tensor<3xf32>"]);
    options.num_replicas = 2;
    assert_fails(
        client.compile(ADD, &options),
        Code::InvalidArgument,
        &["2 replicas", "1 devices"],
    );
}

pub fn programs_run_where_they_are_placed(subject: Subject) {
    let client = subject.with_devices(3);
    let on = |id| {
        let array = HostArray::from_slice(&[1.0_f32, 2.0], &[2]).unwrap();
        client
            .buffer_from_host(array, Some(&client.device(id).unwrap()), Default::default())
            .unwrap()
    };
    let anywhere = compile(&client, ADD);
    assert_eq!(run(&anywhere, &[&on(2), &on(2)]).device().id(), 2);
    assert_fails(
        anywhere.execute(&[&on(0), &on(1)]),
        Code::InvalidArgument,
        &["parameter 1", ":0", ":1"],
    );

    let mut options = CompileOptions::default();
    options.device_assignment = Some(vec![vec![1]]);
    let placed = client.compile(ADD, &options).unwrap();
    assert_eq!(values(&run(&placed, &[&on(1), &on(1)])), [2.0, 4.0]);
    assert_fails(placed.execute(&[&on(0), &on(0)]), Code::InvalidArgument, &["parameter 0"]);
    let moved = placed.execute_on(&[&on(2), &on(2)], Some(&client.device(2).unwrap())).unwrap();
    assert_eq!(moved.results[0].device().id(), 2);
    options.device_assignment = Some(vec![vec![3]]);
    assert_fails(client.compile(ADD, &options), Code::InvalidArgument, &["device 3"]);
}

pub fn tuples_are_flattened(subject: Subject) {
    let client = subject.client();
    let program = "
    func.func @main(%token: !stablehlo.token, %pair: tuple<tensor<1xf32>, tensor<2xf32>>,
                    %last: tensor<3xf32> {tf.aliasing_output = 2 : i32})
        -> (tuple<tensor<1xf32>, tensor<2xf32>>, !stablehlo.token, tensor<3xf32>) {
      %negated = stablehlo.negate %last : tensor<3xf32>
      return %pair, %token, %negated : tuple<tensor<1xf32>, tensor<2xf32>>, !stablehlo.token, tensor<3xf32>
    }";
    let arguments = [&[1.0][..], &[2.0; 2], &[3.0; 3]].map(|each| vector(&client, each));
    let results = compile(&client, program).execute(&arguments.each_ref()).unwrap();
    assert_eq!(results.iter().map(values).collect::<Vec<_>>(), [&[1.0][..], &[2.0; 2], &[-3.0; 3]]);
    assert_eq!(arguments.map(|each| each.is_deleted()), [false, false, true]);
}

pub fn donation_consumes_the_argument(subject: Subject) {
    let client = subject.client();
    let donor = ADD_IN_PLACE.replace("tf.aliasing_output = 0 : i32", "jax.buffer_donor = true");
    for program in [ADD_IN_PLACE, &donor] {
        let add = compile(&client, program);
        let (x, y) = (vector(&client, &[1.0, 2.0]), vector(&client, &[10.0, 20.0]));
        let sum = run(&add, &[&run(&add, &[&x, &y]), &y]);
        assert_fails(x.to_host(), Code::InvalidArgument, &["donated"]);
        assert_eq!((values(&sum), values(&y)), (vec![21.0, 42.0], vec![10.0, 20.0]));
        let stats = add.memory_stats().unwrap();
        let sizes =
            [stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.alias_size_in_bytes];
        assert_eq!(sizes, [16, 8, 8]);
    }
}

pub fn donation_reuses_the_memory(subject: Subject) {
    let client = subject.client();
    let (add, step) = (compile(&client, ADD_IN_PLACE), vector(&client, &[1.0, 2.0]));
    let mut total = vector(&client, &[0.0; 2]);
    let allocations = || step.device().memory_stats().unwrap().num_allocs;
    let (address, before) = (total.export().unwrap().address(), allocations());
    for _ in 0..100 {
        total = run(&add, &[&total, &step]);
    }
    assert_eq!(total.export().unwrap().address(), address);
    assert_eq!(values(&total), [100.0, 200.0]);
    let temporaries = 100 * usize::from(add.memory_stats().unwrap().temp_size_in_bytes > 0);
    assert_eq!(allocations(), before + temporaries);
}

pub fn donation_spares_other_readers(subject: Subject) {
    let client = subject.client();
    let (add, y) = (compile(&client, ADD_IN_PLACE), vector(&client, &[10.0, 20.0]));

    let viewed = vector(&client, &[1.0, 2.0]);
    let view = viewed.to_host().unwrap();
    assert_eq!(values(&run(&add, &[&viewed, &y])), [11.0, 22.0]);
    assert_eq!(view.as_slice::<f32>().unwrap(), [1.0, 2.0]);

    let in_use = vector(&client, &[1.0, 2.0]);
    let reader = run(&compile(&client, ADD_INFEED), &[&in_use]);
    let sum = run(&add, &[&in_use, &y]);
    feed(&client, &[0.5, 0.5]);
    assert_eq!((values(&reader), values(&sum)), (vec![1.5, 2.5], vec![11.0, 22.0]));
}

pub fn donation_never_writes_the_users_memory(subject: Subject) {
    let (client, source) = (subject.client(), Arc::new(vec![1.0, 2.0]));
    let shared = lend(&client, &source, HostBufferSemantics::ZeroCopy);
    let sum = run(&compile(&client, ADD_IN_PLACE), &[&shared, &vector(&client, &[10.0, 20.0])]);
    assert_eq!(values(&sum), [11.0, 22.0]);
    assert_eq!(*source, [1.0, 2.0]);
    assert!(shared.is_deleted());
}

pub fn a_refused_launch_donates_nothing(subject: Subject) {
    let client = subject.client();
    let (add, x) = (compile(&client, ADD_IN_PLACE), vector(&client, &[1.0, 2.0]));
    let gone = vector(&client, &[0.0; 2]);
    gone.delete();
    assert_fails(
        add.execute(&[&x, &x]),
        Code::InvalidArgument,
        &["parameter 1", "donated as parameter 0"],
    );
    assert_fails(add.execute(&[&x, &gone]), Code::InvalidArgument, &["parameter 1", "deleted"]);
    assert_fails(
        add.execute(&[&x, &vector(&client, &[0.0])]),
        Code::InvalidArgument,
        &["parameter 1"],
    );
    assert_eq!(values(&x), [1.0, 2.0]);
}

pub fn one_of_several_racing_donors_wins(subject: Subject) {
    let client = subject.client();
    let (add, y) = (compile(&client, ADD_IN_PLACE), vector(&client, &[10.0, 20.0]));
    for _ in 0..30 {
        let x = vector(&client, &[1.0, 2.0]);
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| x.to_vec::<f32>());
            let donors = [(); 3].map(|()| scope.spawn(|| add.execute(&[&x, &y])));
            let winners = donors.into_iter().filter_map(|donor| donor.join().unwrap().ok());
            assert_eq!(winners.map(|won| values(&won[0])).collect::<Vec<_>>(), [[11.0, 22.0]]);
            match reader.join().unwrap() {
                Ok(seen) => assert_eq!(seen, [1.0, 2.0]),
                late => assert_fails(late, Code::InvalidArgument, &["donated"]),
            }
        });
    }
}

pub fn running_launches_keep_what_they_need(subject: Subject) {
    let client = subject.client();
    let (executable, x) = (compile(&client, ADD_INFEED), vector(&client, &[1.0, 2.0]));
    let sum = run(&executable, &[&x]);
    x.delete();
    executable.delete();
    let _reuses_freed_memory = vector(&client, &[-1.0, -1.0]);
    feed(&client, &[10.0, 20.0]);
    assert_eq!(values(&sum), [11.0, 22.0]);
}

pub fn failures_reach_every_dependent(subject: Subject) {
    let client = subject.client();
    let (add, x) = (compile(&client, ADD), vector(&client, &[1.0, 2.0]));
    let doomed = run(&compile(&client, ADD_INFEED), &[&x]);
    let early = run(&add, &[&doomed.copy_to_device(x.device()).unwrap(), &x]);
    feed(&client, &[1.0, 2.0, 3.0]);
    let cause = doomed.block_until_ready().unwrap_err();
    assert_eq!(cause.code(), Code::InvalidArgument);
    let late = add.execute_on(&[&x, &doomed], None).unwrap();
    assert_eq!(early.to_host().unwrap_err(), cause);
    assert_eq!(late.token.block_until_ready().unwrap_err(), cause);
    assert_eq!(late.results[0].to_host().unwrap_err(), cause);
    assert_eq!(values(&run(&add, &[&x, &x])), [2.0, 4.0]);
}

pub fn an_endless_loop_can_be_interrupted(subject: Subject) {
    let client = subject.client();
    let endless = compile(&client, ENDLESS);
    let start = |value: f32| run(&endless, &[&client.buffer_from_slice(&[value], &[]).unwrap()]);
    let event = start(1.0).ready().unwrap();
    assert_eq!(event.wait_timeout(Duration::from_millis(50)), None);
    event.interrupt();
    assert_fails(event.wait(), Code::Cancelled, &[]);
    assert_eq!(values(&start(-1.0)), [-1.0]);
}

pub fn too_much_memory_is_an_error(subject: Subject) {
    let client = subject.client();
    let program = "
    func.func @main(%x: tensor<f32>) -> tensor<1400000x1400000xf32> {
      %all = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<1400000x1400000xf32>
      return %all : tensor<1400000x1400000xf32>
    }";
    let result =
        run(&compile(&client, program), &[&client.buffer_from_slice(&[1.0_f32], &[]).unwrap()]);
    assert_fails(result.block_until_ready(), Code::ResourceExhausted, &["7840000000000 bytes"]);
}

pub fn executables_survive_serialization(subject: Subject) {
    let (first, second) = (subject.client(), subject.client());
    let original = compile(&first, ADD_IN_PLACE);
    let mut bytes = first.serialize_executable(&original).unwrap();
    let loaded = second.deserialize_executable(&bytes, None).unwrap();
    assert_eq!(loaded.fingerprint(), original.fingerprint());
    assert_ne!(loaded.fingerprint(), compile(&first, ADD).fingerprint());
    let x = vector(&second, &[1.0, 2.0]);
    assert_eq!(values(&run(&loaded, &[&x, &vector(&second, &[10.0, 20.0])])), [11.0, 22.0]);
    assert!(x.is_deleted());
    bytes[40] ^= 1;
    assert_fails(second.deserialize_executable(&bytes, None), Code::DataLoss, &["damaged"]);
}

/// The fixture adds a constant to its donated argument, and also returns the sum of that.
pub fn the_first_stored_format_loads(subject: Subject) {
    let client = subject.client();
    let stored = include_bytes!("../../fixtures/executable-v1.bin");
    let x = vector(&client, &[1.0, 2.0]);
    let results = client.deserialize_executable(stored, None).unwrap().execute(&[&x]).unwrap();
    assert_eq!((values(&results[0]), values(&results[1])), (vec![1.5, 0.0], vec![1.5]));
    assert!(x.is_deleted());
}

pub fn polymorphic_programs_take_any_size(subject: Subject) {
    let client = subject.client();
    let add = compile(&client, &ADD.replace("2x", "?x"));
    assert_fails(add.memory_stats(), Code::FailedPrecondition, &["polymorphic"]);
    // More sizes than the cache holds, and then the first again.
    for size in (1..70).chain([69, 1]) {
        let x = vector(&client, &vec![1.5; size]);
        assert_eq!(values(&run(&add, &[&x, &x])), vec![3.0; size]);
    }
    let (short, long) = (vector(&client, &[1.0]), vector(&client, &[1.0, 2.0]));
    assert_fails(add.execute(&[&short, &long]), Code::InvalidArgument, &["add"]);
    let scalar = client.buffer_from_slice(&[1.0_f32], &[]).unwrap();
    assert_fails(
        add.execute(&[&scalar, &long]),
        Code::InvalidArgument,
        &["parameter 0", "tensor<?xf32>"],
    );
}
