//! Runs of small steps, loops and branches among them, as one kernel of one block with barriers between the steps.

use std::borrow::Cow;
use std::collections::HashSet;

use pjrt_compiler::plan::{Action, Kernel, Place, Scalar, Step};
use pjrt_core::Result;

use super::fused::{WARP, in_one_block};
use super::source::{Signature, emit};
use super::{Renderer, THREADS, argsort, as_kernel, scan, scatter};

/// The most points in a step that one block does sooner than the alternative: a launch; a launch in each iteration,
/// where the data stay in the block's cache; or a round trip to the host.
const POINTS_IN_A_LINE: usize = 512;
const POINTS_IN_A_LOOP: usize = 4096;
const POINTS_UNDER_A_CONDITION: usize = 16384;
const POINTS_PER_LOOP_STEP: usize = 4;
const POINTS_BESIDE_A_LOOP: usize = 1 << 24;
/// The time to compile a kernel grows faster than its length.
const MOST_EXPRESSIONS: usize = 1500;
const EXPRESSIONS_OF_A_LOOP: usize = 20;
/// A kernel's parameters may take 4 KiB.
const MOST_PLACES: usize = 128;

/// What the steps so far add up to.
#[derive(Default)]
struct Load {
    points: usize,
    expressions: usize,
    places: HashSet<Place>,
}

/// The most points in one of `steps` that may join its neighbours. Beside a long loop even a large step takes no time
/// to speak of, since a block does hundreds of points while the loop does one step.
pub(super) fn most_points(steps: &[Step]) -> usize {
    let loop_steps = steps.iter().map(|step| match &step.action {
        Action::Repeat { count, body } => (*count as usize).saturating_mul(body.len()),
        _ => 0,
    });
    let share = loop_steps.max().unwrap_or(0) / steps.len().max(1);
    share.saturating_mul(POINTS_PER_LOOP_STEP).clamp(POINTS_IN_A_LINE, POINTS_BESIDE_A_LOOP)
}

/// The points and expressions of a scan, scatter or sort whose threads need not wait for each other.
fn size_without_barriers(action: &Action) -> Option<(usize, usize)> {
    let (points, expressions) = match action {
        Action::Scan(scan) if scan::is_short(scan) => (scan.extents.iter().product(), scan.combine.exprs.len()),
        Action::Scatter(scatter) if scatter::is_direct(scatter) => {
            (scatter.count * scatter::window_size(scatter), scatter.combine.exprs.len())
        }
        Action::Argsort(order) if argsort::can_count(order) => (order.rows * order.length, 0),
        _ => return None,
    };
    Some((points, expressions + EXPRESSIONS_OF_A_LOOP))
}

impl Renderer<'_> {
    /// Renders as many of the first steps as are better off in one kernel, and says how many that was.
    pub(super) fn resident(&mut self, steps: &[Step], most_points: usize) -> Result<usize> {
        let (mut load, mut points) = (Load::default(), 0);
        let fits =
            |step: &&Step| self.add(&mut load, step, [most_points, 0]).inspect(|()| points = load.points).is_some();
        let steps = &steps[..steps.iter().take_while(fits).count()];
        if !self.settings.compiler.fuses
            || (steps.len() < 2 && steps.iter().all(|step| step.action.blocks().is_empty()))
        {
            return Ok(0);
        }
        let threads = points.clamp(WARP, THREADS).next_power_of_two();
        let mut signature = Signature::with_overlaps();
        let body = self.statements(steps, threads, &mut signature);
        self.launch(signature, &body, 1, threads).map(|()| steps.len())
    }

    /// Nothing if the step is too large, or of a kind that needs a launch of its own. The second limit is the one that
    /// an enclosing loop or branch sets.
    fn add(&self, load: &mut Load, step: &Step, [most_points, in_loops]: [usize; 2]) -> Option<()> {
        let most_points = match &step.action {
            Action::Repeat { .. } => in_loops.max(POINTS_IN_A_LOOP),
            Action::While { .. } | Action::Case { .. } => POINTS_UNDER_A_CONDITION,
            action => {
                let kernel = as_kernel(action).map(|kernel| (kernel.points(), kernel.exprs.len()));
                let size = kernel.or_else(|| size_without_barriers(action).filter(|_| in_loops > 0));
                let (points, expressions) = size.filter(|&(points, _)| points <= most_points)?;
                (load.points, load.expressions) = (load.points.max(points), load.expressions + expressions);
                most_points
            }
        };
        step.action.for_each_buffer(|buffer| _ = load.places.insert(self.place(buffer)));
        step.action.blocks().into_iter().flatten().try_for_each(|step| self.add(load, step, [most_points; 2]))?;
        (load.expressions <= MOST_EXPRESSIONS && load.places.len() <= MOST_PLACES).then_some(())
    }

    fn statements(&mut self, steps: &[Step], threads: usize, signature: &mut Signature) -> String {
        let mut text = String::new();
        for Step { action, .. } in steps {
            let blocks: Vec<_> =
                action.blocks().iter().map(|steps| self.statements(steps, threads, signature)).collect();
            // Every thread must have read a condition before a later step may overwrite it.
            let mut read =
                |buffer, scalar| format!("{};\n__syncthreads();", signature.load(self.place(buffer), scalar, "0"));
            match action {
                Action::Repeat { count, .. } => {
                    emit!(text, "#pragma unroll 1\nfor (u64 left = {count}ull; left > 0; left--) {{\n{}}}", blocks[0]);
                }
                Action::While { flag, .. } => {
                    emit!(text, "for (;;) {{\n{}const bool goes_on = {}", blocks[0], read(*flag, Scalar::Pred));
                    emit!(text, "if (!goes_on) break;\n{}}}", blocks[1]);
                }
                Action::Case { selector, .. } => {
                    emit!(text, "{{\nconst u32 chosen = {}\nswitch (chosen) {{", read(*selector, Scalar::U32));
                    for (index, block) in blocks.iter().enumerate() {
                        let label =
                            if index + 1 == blocks.len() { "default".to_owned() } else { format!("case {index}") };
                        emit!(text, "{label}: {{\n{block}break;\n}}");
                    }
                    emit!(text, "}}\n}}");
                }
                Action::Scan(scan) => text += &each(self.scan_line(scan, signature), threads),
                Action::Scatter(scatter) => text += &each(self.scatter_element(scatter, signature), threads),
                Action::Argsort(order) => text += &each(self.place_item(order, signature), threads),
                action => {
                    let kernel: Cow<Kernel> = as_kernel(action).expect("`add` let it in");
                    emit!(text, "{}__syncthreads();", in_one_block(self.plan, &kernel, threads, signature));
                }
            }
        }
        text
    }
}

/// A step that runs `body` for each `i` below `count`.
fn each((count, body): (usize, String), threads: usize) -> String {
    format!("for (u32 i = threadIdx.x; i < {count}; i += {threads}) {{\n{body}}}\n__syncthreads();\n")
}
