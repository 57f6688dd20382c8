//! Turns a stored value into one that keeps less.
//!
//! A value is converted only where the holder's path shows that it is a tensor, and only into what the rest of the
//! program can still use.

use super::context::Context;
use super::remedies::{Cause, Change, Conversion, Shape};
use super::verdicts::Reason;
use super::{Finding, Memory, Verdict, paths};
use vramtrace_capture::{Call, Form, Holder, Holding, Statement, Step, Uses, Value};

/// A storing statement, and what is known of the memory that it stores.
pub struct Stored<'a> {
    pub context: &'a Context<'a>,
    pub finding: &'a Finding,
    /// What is in the container, largest first.
    pub holdings: &'a [&'a Holding],
    pub statement: &'a Statement,
    pub file: &'a str,
    pub cause: Cause,
    /// False if another statement may be the one that stored the tensors, and this one stores something else.
    pub is_sure: bool,
    /// The container could keep only its latest entries instead.
    pub can_be_bounded: bool,
}

impl Stored<'_> {
    /// The changes that free all of the memory, and what the first of them does.
    pub fn changes(&self) -> Option<(Conversion, Vec<Change>)> {
        let (mut first, mut changes) = (None, Vec::<Change>::new());
        for holding in self.holdings {
            let (conversion, change) = self.convert(holding)?;
            first.get_or_insert(conversion);
            changes.extend(changes.iter().all(|known| known.old != change.old).then_some(change));
        }
        Some((first?, changes))
    }

    /// Whether each run of the statement adds an entry. Otherwise it replaces a value, or the few that it has keys for.
    pub fn is_one_of_many(&self, holding: &Holding) -> bool {
        let class = holding.container.and_then(|at| holding.classes.get(at as usize));
        self.context.holders.gains_entries(holding)
            && self.statement.form == Form::Plain
            && class.is_none_or(|class| class != "tuple")
    }

    fn after_name<'h>(&self, holding: &'h Holding) -> &'h [Step] {
        let steps =
            holding.holder.as_ref().and_then(|path| path.steps.get(self.statement.named_steps as usize..));
        steps.unwrap_or_default()
    }

    fn value_at(&self, steps: &[Step]) -> Option<&Value> {
        let found = self.statement.values.iter().find(|value| is_same_place(&value.steps, steps));
        found.filter(|value| self.is_sure || !value.has_call)
    }

    fn convert(&self, holding: &Holding) -> Option<(Conversion, Change)> {
        let (steps, is_unused) = (self.after_name(holding), self.statement.uses == Uses::Never);
        if let Some(at) = steps.iter().position(|step| step.is_attribute("__traceback__")) {
            let error = self.value_at(&steps[..at]).filter(|_| self.is_sure || is_unused)?;
            let new = match is_unused {
                true => format!("str({})", error.text),
                false => format!("{}.with_traceback(None)", primary(error)),
            };
            return Some((Conversion::Error, Change { old: error.text.clone(), new }));
        }
        if let Some(at) = steps.iter().position(|step| matches!(step, Step::Parameters | Step::Buffers)) {
            let model = self.value_at(&steps[..at]).filter(|_| self.finding.memory == Memory::Device)?;
            // A model moves in place, so it has to be a copy that nothing else uses.
            let is_copy = model.text.contains("deepcopy(");
            let new =
                if is_copy { primary(model) } else { format!("copy.deepcopy({})", model.text) } + ".cpu()";
            let change = Change { old: model.text.clone(), new };
            return match self.statement.uses {
                Uses::Never => is_copy.then_some((Conversion::Host, change)),
                // Later code may want any one of them, so none can be dropped.
                Uses::Elsewhere => Some((Conversion::Model, change)),
                _ => None,
            };
        }
        let (tensor, conversion) = (tensor_of(steps), self.conversion(holding)?);
        let Some(value) = self.value_at(tensor) else {
            return self.convert_entries(holding, tensor, conversion);
        };
        if self.is_sure && !value.is_mixed {
            let suffix = conversion.methods();
            let is_detached = value.is_primary
                && [".detach()", ".detach().clone()"].iter().any(|it| value.text.ends_with(it));
            let rest = suffix.strip_prefix(".detach()").filter(|rest| is_detached && !rest.is_empty());
            let suffix = rest.unwrap_or(suffix);
            let is_moved = value.is_primary && value.text.ends_with(".cpu()");
            let rest = suffix.strip_suffix(".cpu()").filter(|rest| is_moved && !rest.is_empty());
            return Some((conversion, change(value, rest.unwrap_or(suffix))));
        }
        // Other callers may give numbers, or tensors of many elements.
        let conversion =
            if conversion == Conversion::Number { self.for_any_size(holding)? } else { conversion };
        let new = format!("({})", if_tensor(&value.text, conversion.methods()));
        value.is_primary.then(|| (conversion, Change { old: value.text.clone(), new }))
    }

    /// The evidence on the stored tensors themselves. What their graphs have saved is never read, even if they are.
    fn reason(&self, holding: &Holding) -> Option<Reason> {
        let place = |path: &Holder| paths::shape(path.prefix(tensor_of(&path.steps).len()));
        let own = place(holding.holder.as_ref()?);
        let is_there = |path: &Holder| !path.passes(&Step::Graph) && place(path) == own;
        let piles = self.context.growing.iter().filter(|&(&origin, _)| {
            self.context.holders.fullest(origin).and_then(|it| it.holder.as_ref()).is_some_and(is_there)
        });
        piles
            .map(|(_, pile)| pile)
            .max_by_key(|pile| (pile.reason != Reason::NeverRead, pile.amount.bytes))
            .map(|pile| pile.reason)
    }

    fn conversion(&self, holding: &Holding) -> Option<Conversion> {
        let (uses, is_device) = (self.statement.uses, self.finding.memory == Memory::Device);
        let place = tensor_of(self.after_name(holding));
        let alike = || self.holdings.iter().filter(|it| is_same_place(tensor_of(self.after_name(it)), place));
        let passes = |step| alike().any(|it| it.holder.as_ref().is_some_and(|path| path.passes(step)));
        let (is_scalar, reason) = (alike().all(|it| it.is_scalar), self.reason(holding));
        let is_needed =
            uses >= Uses::Meanwhile || matches!(reason, Some(Reason::ReadAsItGrew | Reason::FedBack));
        let has_graph = holding.has_graph || passes(&Step::Graph);
        let to_host = if has_graph || uses == Uses::Never { Conversion::Host } else { Conversion::Moved };
        Some(match reason {
            _ if has_graph && self.is_one_of_many(holding) && self.is_trained_on() => return None,
            _ if self.finding.verdict == Verdict::Gathered => {
                (is_device && !holding.has_graph && !is_needed).then_some(to_host)?
            }
            _ if is_scalar && uses == Uses::Never => Conversion::Number,
            _ if !self.is_one_of_many(holding) => {
                (self.cause == Cause::Graphs).then_some(Conversion::Detached { is_scalar })?
            }
            // The program uses these values, on the device. Only what comes with them is waste.
            Some(Reason::PartlyRead | Reason::UnusedGraphs | Reason::Used(_)) if passes(&Step::View) => {
                Conversion::Cloned
            }
            Some(Reason::UnusedGraphs | Reason::Used(_)) if has_graph => Conversion::Detached { is_scalar },
            _ if is_scalar && is_device && to_host == Conversion::Moved => to_host,
            _ if is_scalar && is_device => Conversion::HostScalar,
            _ if is_scalar => Conversion::Number,
            // Code that reads the latest entries may mix them with tensors on the device.
            Some(_) if uses != Uses::Never && self.can_be_bounded => return None,
            _ => (is_device && !is_needed).then_some(to_host)?,
        })
    }

    /// Whether backward has run through a line that reads the container. Such entries must keep their graphs.
    fn is_trained_on(&self) -> bool {
        let capture = self.context.capture;
        let reads = |call: &Call| {
            call.file.as_deref() == Some(self.file)
                && call.line.is_some_and(|line| self.statement.read_at.iter().any(|it| it.contains(&line)))
        };
        let mut forward = capture.origins.iter().filter_map(|origin| Some(origin.backward?.forward));
        forward.any(|chain| capture.frames_of(chain).flat_map(|frame| &frame.calls).any(reads))
    }

    /// In place of a conversion that is only for a tensor of one element.
    fn for_any_size(&self, holding: &Holding) -> Option<Conversion> {
        match self.is_one_of_many(holding) {
            true => (self.finding.memory == Memory::Device).then_some(Conversion::Host),
            false => Some(Conversion::Detached { is_scalar: true }),
        }
    }

    /// The tensors are the entries of a value that is not written out, and they may not be its only entries.
    fn convert_entries(
        &self,
        holding: &Holding,
        tensor: &[Step],
        wanted: Conversion,
    ) -> Option<(Conversion, Change)> {
        let (_, outer) = tensor.split_last().filter(|(last, _)| paths::is_subscript(last))?;
        let value = self.value_at(outer).filter(|value| self.is_sure && !value.is_mixed)?;
        let class = holding.classes.get(self.statement.named_steps as usize + outer.len())?;
        let is_for_scalars = matches!(wanted, Conversion::Number | Conversion::HostScalar);
        let conversion = if is_for_scalars { self.for_any_size(holding)? } else { wanted };
        let is_all_tensors = value.text.contains(".state_dict()") && class == "OrderedDict";
        let each = if is_all_tensors {
            format!("v{}", conversion.methods())
        } else {
            if_tensor("v", conversion.methods())
        };
        let new = Shape::of_class(class)?.mapped(&primary(value), &each);
        Some((conversion, Change { old: value.text.clone(), new }))
    }
}

/// Keeps the last N along one dimension of a tensor that has been joined.
pub fn window(joined: &Value, dim: i32, has_graph: bool) -> Change {
    let slices = match usize::try_from(dim) {
        Ok(before) => format!("{}-N:", ":, ".repeat(before.min(8))),
        Err(_) => format!("..., -N:{}", ", :".repeat((dim.unsigned_abs() as usize - 1).min(8))),
    };
    change(joined, &format!("{}[{slices}]", if has_graph { ".detach()" } else { "" }))
}

/// The steps that lead to the tensor that the program stored.
fn tensor_of(steps: &[Step]) -> &[Step] {
    let is_past = |step: &Step| matches!(step, Step::Graph | Step::View | Step::Gradient);
    &steps[..steps.iter().position(is_past).unwrap_or(steps.len())]
}

/// `[*]` in `written` stands for any subscript.
fn is_same_place(written: &[Step], held: &[Step]) -> bool {
    let fits = |(own, held): (&Step, &Step)| own == held || *own == Step::Item && paths::is_subscript(held);
    written.len() == held.len() && written.iter().zip(held).all(fits)
}

/// The file may not import torch, so this does not use `torch.is_tensor`.
fn if_tensor(name: &str, methods: &str) -> String {
    format!("{name}{methods} if hasattr({name}, \"detach\") else {name}")
}

fn change(value: &Value, suffix: &str) -> Change {
    Change { old: value.text.clone(), new: format!("{}{suffix}", primary(value)) }
}

fn primary(value: &Value) -> String {
    if value.is_primary { value.text.clone() } else { format!("({})", value.text) }
}
