//! Works out the change to the user's storing statement that frees the memory and breaks nothing.
//!
//! A value is converted only where the holder's path shows that it is a tensor, and only into what the rest of the
//! program can still use. Otherwise the container is bounded.

use super::remedies::{Bound, Cause, Change, Conversion, Place, Remedy};
use super::{Finding, Memory, naming, paths};
use vramtrace_capture::{Form, Holder, Holding, Reads, Role, Statement, Step, Value, file_name};

/// `holdings` are those in the container, largest first. `None` if the statement is not known, or no change is safe.
pub fn edit(container: &Holder, holdings: &[&Holding], finding: &Finding) -> Option<Remedy> {
    let first = holdings[0];
    let store = naming::likeliest_store(first, finding)?;
    let statement = store.statement.as_ref()?;
    let place = Place { file: file_name(&store.file).into(), line: store.line, last_line: statement.last_line };
    let (name, cause) = (paths::in_its_scope(container), cause(container, holdings));
    let is_collection = is_collection(first);
    match &statement.form {
        Form::Joins { dim } if !is_collection => {
            let (value, detach) = (statement.values.first()?, if cause == Cause::Graphs { ".detach()" } else { "" });
            let window = match usize::try_from(*dim) {
                Ok(before) => format!("{}-N:", ":, ".repeat(before.min(8))),
                Err(_) => format!("..., -N:{}", ", :".repeat((dim.unsigned_abs() as usize - 1).min(8))),
            };
            return Some(Remedy::Window { place, container: name, change: change(value, &format!("{detach}[{window}]")) });
        }
        Form::Carries { targets } if cause == Cause::Graphs && !first.is_scalar && !is_many(first) => {
            let is_tuple = after_name(first, statement).first().is_some_and(is_subscript);
            return Some(Remedy::DetachFirst { place, targets: targets.clone(), is_tuple });
        }
        _ => {}
    }
    let bound = statement.container.clone().filter(|_| is_collection).and_then(|written| bound(written, first));
    let changes = holdings.iter().map(|holding| convert(holding, statement, cause, finding.memory));
    match changes.collect::<Option<Vec<_>>>() {
        Some(converted) => {
            let (conversion, mut changes) = (converted[0].0, Vec::new());
            for (_, change) in converted {
                changes.extend(changes.iter().all(|known: &Change| known.old != change.old).then_some(change));
            }
            Some(Remedy::Convert { place, container: name, changes, conversion, cause, bound })
        }
        None => Some(Remedy::Bound { place: Some(place), container: name, bound: bound?, cause }),
    }
}

/// For a container of the user's whose storing statement is unknown or cannot be changed.
pub fn without_statement(container: &Holder, holdings: &[&Holding], finding: &Finding) -> Remedy {
    let (first, name, cause) = (holdings[0], paths::in_its_scope(container), cause(container, holdings));
    let can_be_typed = paths::typed_steps(container) == container.steps.len() && !container.steps.iter().any(Step::is_entry);
    match bound(name.clone(), first).filter(|_| can_be_typed && is_collection(first)) {
        Some(bound) => Remedy::Bound { place: None, container: name, bound, cause },
        None if cause == Cause::Graphs && !is_collection(first) => Remedy::Detach { container: name },
        None => Remedy::LetGo { container: name, cause, may_move: finding.memory == Memory::Device },
    }
}

fn is_collection(holding: &Holding) -> bool {
    let steps = paths::container(holding).map_or(0, |container| container.steps.len());
    holding.holder.as_ref().and_then(|path| path.steps.get(steps)).is_some_and(Step::is_entry)
}

/// A tuple of states, such as an LSTM's, looks like a collection but does not grow.
fn is_many(holding: &Holding) -> bool {
    is_collection(holding) && holding.classes.first().is_none_or(|class| class != "tuple")
}

fn is_subscript(step: &Step) -> bool {
    matches!(step, Step::Item | Step::Key(_) | Step::Index(_))
}

fn after_name<'a>(holding: &'a Holding, statement: &Statement) -> &'a [Step] {
    holding.holder.as_ref().and_then(|path| path.steps.get(statement.named_steps as usize..)).unwrap_or_default()
}

fn bound(container: String, holding: &Holding) -> Option<Bound> {
    match holding.classes.first()?.as_str() {
        "list" => Some(Bound::List(container)),
        "dict" | "defaultdict" | "OrderedDict" => Some(Bound::Dict(container)),
        "deque" => Some(Bound::Deque(container)),
        "set" => Some(Bound::Set(container)),
        _ => None,
    }
}

/// Why an entry keeps more than the user may think.
fn cause(container: &Holder, holdings: &[&Holding]) -> Cause {
    let of = |holding: &&Holding| {
        let path = holding.holder.as_ref()?;
        let steps = path.steps.get(container.steps.len()..).unwrap_or_default();
        let found = steps.iter().find_map(|step| match step {
            Step::Frame { .. } => Some(Cause::Frames),
            Step::Generator { .. } => Some(Cause::Generators),
            Step::Closure(_) | Step::Default(_) => Some(Cause::Closures),
            Step::Graph => Some(Cause::Graphs),
            Step::View => Some(Cause::Views),
            Step::AnyKey => Some(Cause::TensorKeys),
            _ if step.is_attribute("__traceback__") => Some(Cause::Frames),
            _ if step.is_attribute("__self__") => Some(Cause::Methods),
            _ if step.is_attribute("base") && steps.last() == Some(step) => Some(Cause::Slices),
            _ => None,
        });
        found.or(matches!(holding.role, Some(Role::Parameter | Role::OptimizerState)).then_some(Cause::Models))
    };
    holdings.iter().find_map(of).unwrap_or(Cause::Tensors)
}

fn change(value: &Value, suffix: &str) -> Change {
    Change { old: value.text.clone(), new: format!("{}{suffix}", primary(value)) }
}

fn primary(value: &Value) -> String {
    if value.is_primary { value.text.clone() } else { format!("({})", value.text) }
}

/// The change that makes one holding's part of the stored value let go of its memory.
fn convert(holding: &Holding, statement: &Statement, cause: Cause, memory: Memory) -> Option<(Conversion, Change)> {
    let steps = after_name(holding, statement);
    let value_at = |steps: &[Step]| {
        let fits = |(own, held): (&Step, &Step)| own == held || *own == Step::Item && is_subscript(held);
        let is_at = |value: &&Value| value.steps.len() == steps.len() && value.steps.iter().zip(steps).all(fits);
        statement.values.iter().find(is_at)
    };
    if let Some(at) = steps.iter().position(|step| step.is_attribute("__traceback__")) {
        let error = value_at(&steps[..at])?;
        let new = match statement.reads {
            Reads::Never => format!("str({})", error.text),
            _ => format!("{}.with_traceback(None)", primary(error)),
        };
        return Some((Conversion::Error, Change { old: error.text.clone(), new }));
    }
    if let Some(at) = steps.iter().position(|step| matches!(step, Step::Parameters | Step::Buffers)) {
        // A model moves in place, so it has to be a copy that nothing else uses.
        let copy = value_at(&steps[..at]).filter(|value| value.is_primary && value.text.contains("deepcopy("))?;
        return (statement.reads == Reads::Never && memory == Memory::Device).then(|| (Conversion::Host, change(copy, ".cpu()")));
    }
    let is_past_tensor = |step: &Step| matches!(step, Step::Graph | Step::View | Step::Gradient);
    let tensor = &steps[..steps.iter().position(is_past_tensor).unwrap_or(steps.len())];
    let conversion = match (is_many(holding), holding.is_scalar, memory) {
        (_, true, _) if statement.reads == Reads::Never => Conversion::Number,
        (false, is_scalar, _) if cause == Cause::Graphs => Conversion::Detached { is_scalar },
        (false, ..) => return None,
        (true, true, Memory::Host) => Conversion::Number,
        (true, true, _) => Conversion::HostScalar,
        (true, false, Memory::Device) if statement.reads != Reads::Meanwhile => Conversion::Host,
        _ => return None,
    };
    let suffix = |text: &str| match conversion {
        Conversion::Number => ".item()",
        Conversion::Detached { .. } => ".detach()",
        _ if text.ends_with(".detach()") || text.ends_with(".detach().clone()") => ".cpu()",
        _ => ".detach().cpu()",
    };
    if let Some(value) = value_at(tensor) {
        return Some((conversion, change(value, suffix(&value.text))));
    }
    // The tensors are the entries of a value that is not written out, and may not be its only entries.
    let (last, outer) = tensor.split_last().filter(|(last, _)| is_subscript(last))?;
    let value = value_at(outer)?;
    let container = paths::container(holding)?.steps.len();
    let class = holding.classes.get((statement.named_steps as usize + outer.len()).checked_sub(container)?)?;
    // Its other tensors may have many elements.
    let conversion = if matches!(conversion, Conversion::Number | Conversion::HostScalar) { Conversion::Host } else { conversion };
    (memory == Memory::Device || conversion != Conversion::Host).then_some(())?;
    let each = if conversion == Conversion::Host { "v.detach().cpu()" } else { "v.detach()" };
    let is_all_tensors = value.text.contains(".state_dict()") && class == "OrderedDict";
    let each = if is_all_tensors { each.into() } else { format!("{each} if hasattr(v, \"detach\") else v") };
    let new = match class.as_str() {
        "dict" | "OrderedDict" => format!("{{k: {each} for k, v in {}.items()}}", primary(value)),
        "list" if !matches!(last, Step::Key(_)) => format!("[{each} for v in {}]", primary(value)),
        "tuple" => format!("tuple({each} for v in {})", primary(value)),
        _ => return None,
    };
    Some((conversion, Change { old: value.text.clone(), new }))
}
