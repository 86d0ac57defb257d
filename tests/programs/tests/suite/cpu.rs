use ferrule_cpu::CpuCompiler;
use ferrule_cpu_base::{Isa, Target};
use ferrule_test_programs::{Backend, op_files, random};

use crate::{every_type, reach, special_functions};

fn cpu(isa: Isa, threads: usize) -> Backend {
    let name = format!("the CPU ({}, threads: {threads})", isa.name());
    Backend::new(name, CpuCompiler::with_target(Target { isa, threads }))
}

fn each_isa() -> Vec<Backend> {
    Isa::available().into_iter().map(|isa| cpu(isa, 1)).collect()
}

#[test]
fn passes_the_op_files() {
    op_files::check(&each_isa());
}

#[test]
fn runs_every_elementwise_op_on_every_type() {
    each_isa().iter().for_each(every_type::check);
}

#[test]
fn special_functions_are_accurate() {
    each_isa().iter().for_each(special_functions::check);
}

fn each_isa_with_threads() -> Vec<Vec<Backend>> {
    Isa::available().into_iter().map(|isa| vec![cpu(isa, 1), cpu(isa, 3)]).collect()
}

#[test]
fn matches_the_interpreter_with_any_number_of_threads() {
    random::check(&each_isa_with_threads(), random::chosen_seeds(0..120));
}

#[test]
fn random_programs_reach_every_path() {
    random::check(&each_isa_with_threads(), reach::seeds_for_every_path());
}
