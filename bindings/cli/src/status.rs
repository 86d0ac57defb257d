//! `ferrule status`.

use ferrule::Result;
use ferrule_coordination::operator;

use crate::access::Target;
use crate::print_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(Arguments { json, target }: &Arguments) -> Result<()> {
    let status = operator::status(&target.address, &target.options()?)?;
    let text = if *json { status.to_json() } else { status.to_string() };
    print_line(format_args!("{}", text.trim_end()))
}
