//! `ferrule preempt`.

use ferrule::Result;
use ferrule_coordination::operator;

use crate::access::Target;
use crate::print_line;

pub fn run(target: &Target) -> Result<()> {
    let is_first = operator::preempt(&target.address, &target.options()?)?;
    let had = if is_first { "now has" } else { "already had" };
    print_line(format_args!("the job {had} its preemption notice"))
}
