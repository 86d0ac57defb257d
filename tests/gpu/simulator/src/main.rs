//! Installs the simulator, and prints the folder to put in `FERRULE_CUDA_PATH`.

fn main() {
    println!("{}", ferrule_gpu_simulator::install().display());
}
