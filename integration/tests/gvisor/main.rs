//! What is particular to the isolation `gvisor`. Plain runsc is the control. The promises, the network and the
//! rest are in their own topics, on the engines that end in `+gvisor`.
//!
//! Engines: docker-28
//! Needs: gvisor toolbox debian

mod choosing;
mod life;
mod record;
mod sandbox;
mod terminals;
mod walls;

use agentrt_integration::Run;

const ANNOTATION: &str = "--annotation=agentrt/isolation=gvisor";

fn on_gvisor(run: Run) -> Run {
    run.flags([ANNOTATION])
}

fn busybox() -> Run {
    on_gvisor(Run::busybox())
}

/// The same container under runsc alone.
fn under_runsc(run: &Run) -> Run {
    run.control().flags(["--runtime=runsc"])
}
