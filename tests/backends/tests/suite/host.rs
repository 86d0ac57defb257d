//! How the host back end dispatches, seen through a compiler whose programs do as they are told.

use std::sync::Arc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ferrule::{AddressSpace, Client, Code, CompileOptions, Error, Event, Result};
use ferrule_collectives::HostCommunicator;
use ferrule_core::backend::{DeviceInfo, Platform};
use ferrule_core::host::{Alias, Frame, HostBackend, HostCompiler, HostProgram, ProgramInfo};
use ferrule_core::sync::Mutex;
use ferrule_core::{Cancel, Waiter, with_waiter};
use ferrule_ir::Module;

use crate::programs::*;

const NOTHING: &str = "func.func @main() { return }";

/// What a Python waiter does on Ctrl-C.
const IMPATIENT: Option<Waiter> = Some(|event| {
    event.interrupt();
    Err(Error::cancelled("gave up"))
});

struct Compiler<F>(F);

impl<F: Fn(&Cancel) -> Result<Box<dyn HostProgram>> + Send + Sync> HostCompiler for Compiler<F> {
    fn compile(&self, _: &Module, _: &[Alias], cancel: &Cancel) -> Result<Box<dyn HostProgram>> {
        self.0(cancel)
    }
}

struct Program<F>(Option<u64>, F);

impl<F: Fn(&Cancel) -> Result<()> + Send + Sync> HostProgram for Program<F> {
    fn info(&self) -> ProgramInfo {
        ProgramInfo { cost: self.0, ..ProgramInfo::default() }
    }

    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()> {
        self.1(frame.cancel)
    }
}

fn client(
    compile: impl Fn(&Cancel) -> Result<Box<dyn HostProgram>> + Send + Sync + 'static,
) -> Client {
    let device =
        DeviceInfo { kind: "test".into(), address_space: AddressSpace::Host, attributes: vec![] };
    let platform = Platform { name: "test".into(), version: "1".into(), devices: vec![device] };
    let communicator = Arc::new(HostCommunicator::alone(1, Duration::MAX));
    let backend = HostBackend::new(platform, Box::new(Compiler(compile)), communicator);
    Client::new(Box::new(backend), true, ferrule_compiler::PASSES)
}

/// An executable with this cost in nanoseconds, whose every launch calls `work`.
fn executable(
    cost: Option<u64>,
    work: impl Fn(&Cancel) -> Result<()> + Send + Sync + 'static,
) -> ferrule::Executable {
    let program = Mutex::new(Some(Program(cost, work)));
    compile(&client(move |_| Ok(Box::new(program.lock().take().unwrap()))), NOTHING)
}

fn launch(executable: &ferrule::Executable) -> Event {
    executable.execute_on(&[], None).unwrap().token.event().clone()
}

fn until_cancelled(cancel: &Cancel) -> Error {
    loop {
        match cancel.check() {
            Ok(()) => thread::sleep(Duration::from_millis(1)),
            Err(error) => return error,
        }
    }
}

#[test]
fn only_short_programs_run_on_the_calling_thread() {
    for (cost, inline) in [(Some(1_000), true), (Some(1_000_000_000), false), (None, false)] {
        let (sender, threads) = mpsc::channel();
        let executable = executable(cost, move |_| {
            sender.send(thread::current().id()).unwrap();
            Ok(())
        });
        launch(&executable).wait().unwrap();
        assert_eq!(threads.recv().unwrap() == thread::current().id(), inline, "{cost:?}");
    }
}

#[test]
fn launches_run_one_at_a_time_whoever_runs_them() {
    let running = Mutex::new(());
    let executable = executable(Some(200_000), move |_| {
        let _alone = running.try_lock().ok_or_else(|| Error::internal("two at once"))?;
        thread::yield_now();
        Ok(())
    });
    thread::scope(|scope| {
        for burst in 1..5 {
            let executable = &executable;
            scope.spawn(move || {
                for _ in 0..100 {
                    let events: Vec<_> = (0..burst).map(|_| launch(executable)).collect();
                    events.iter().rev().for_each(|event| event.wait().unwrap());
                }
            });
        }
    });
}

#[test]
fn panics_become_errors() {
    for cost in [Some(1), Some(200_000), None] {
        let executable = executable(cost, |_| panic!("in a kernel"));
        for _ in 0..2 {
            assert_fails(launch(&executable).wait(), Code::Internal, &["in a kernel"]);
        }
    }
    let outcome = client(|_| panic!("in a pass")).compile(NOTHING, &CompileOptions::default());
    assert_fails(outcome, Code::Internal, &["in a pass"]);
}

#[test]
fn launches_in_flight_are_bounded() {
    let executable = executable(None, |cancel| Err(until_cancelled(cancel)));
    let mut events = Vec::new();
    while let Ok(execution) = with_waiter(IMPATIENT, || executable.execute_on(&[], None)) {
        events.push(execution.token.event().clone());
        assert!(events.len() <= 32);
    }
    assert_eq!(events.len(), 32);
    events.iter().for_each(|event| assert_fails(event.wait(), Code::Cancelled, &[]));
}

#[test]
fn an_interruption_lets_short_launches_finish() {
    let (gate, opened) = mpsc::channel();
    let opened = Mutex::new(opened);
    let executable = executable(Some(100_000_000), move |cancel| {
        opened.lock().recv().unwrap();
        cancel.check()
    });
    let event = launch(&executable);
    assert_fails(with_waiter(IMPATIENT, || event.wait()), Code::Cancelled, &["gave up"]);
    gate.send(()).unwrap();
    event.wait().unwrap();
}

#[test]
fn a_compile_can_be_interrupted() {
    static STARTED: Mutex<bool> = Mutex::new(false);
    let (sender, ended) = mpsc::channel();
    let client = client(move |cancel| {
        *STARTED.lock() = true;
        let error = until_cancelled(cancel);
        sender.send(()).unwrap();
        Err(error)
    });
    let once_started: Waiter = |event| {
        while !*STARTED.lock() {
            thread::sleep(Duration::from_millis(1));
        }
        IMPATIENT.unwrap()(event)
    };
    let outcome =
        with_waiter(Some(once_started), || client.compile(NOTHING, &CompileOptions::default()));
    assert_fails(outcome, Code::Cancelled, &["gave up"]);
    ended.recv().unwrap();
}

#[test]
fn dropping_the_last_handle_ends_endless_launches() {
    let event = launch(&executable(None, |cancel| Err(until_cancelled(cancel))));
    assert_fails(event.wait(), Code::Cancelled, &[]);
}

#[test]
fn a_launch_from_a_callback_does_not_queue_behind_it() {
    let client = ferrule::get_cpu_client(&Default::default()).unwrap();
    let (infed, zeros) = (compile(&client, ADD_INFEED), vector(&client, &[0.0; 2]));
    feed(&client, &[1.0, 2.0]);
    let (sender, receiver) = mpsc::channel();
    let nested = move |_: ferrule::CustomCallArguments<'_, '_>| {
        sender.send(values(&run(&infed, &[&zeros]))).unwrap();
        Ok(())
    };
    client.register_custom_call("nested", nested).unwrap();
    let outer = "func.func @main() {
      stablehlo.custom_call @nested() {has_side_effect = true} : () -> ()
      return
    }";
    compile(&client, outer).execute(&[]).unwrap();
    assert_eq!(receiver.recv_timeout(Duration::from_secs(60)).unwrap(), [1.0, 2.0]);
}
