//! Works out the change to the user's storing statement that frees the memory and breaks nothing.
//!
//! A value is converted where `conversions` finds that safe. Otherwise the container is bounded.

use super::context::Context;
use super::conversions::{self, Stored};
use super::remedies::{Bound, Cause, Conversion, Insertion, Place, Remedy, Shape, Side};
use super::{Finding, Memory, Verdict, naming, paths};
use vramtrace_capture::{Form, Holder, Holding, Role, Root, Statement, Step, Store, Uses, file_name};

/// One container that grows.
pub struct Container<'a> {
    pub path: Holder,
    /// What is in it, largest first.
    pub holdings: Vec<&'a Holding>,
    pub finding: &'a Finding,
    pub context: &'a Context<'a>,
}

impl Container<'_> {
    /// One for each statement that fills it. Empty if none is known, or if no change is safe.
    pub fn edits(&self) -> Vec<Remedy> {
        let stores = naming::likely_stores(self.holdings[0], self.finding);
        let is_sure = |store| naming::likeliest_store(self.holdings[0], self.finding) == Some(store);
        stores.into_iter().filter_map(|store| self.edit(store, is_sure(store))).collect()
    }

    fn edit(&self, store: &Store, is_sure: bool) -> Option<Remedy> {
        let (first, statement) = (self.holdings[0], store.statement.as_ref()?);
        let place = |line| Place { file: file_name(&store.file).into(), line };
        let before = || Insertion { place: place(store.line), side: Side::Before };
        let after = || Insertion { place: place(statement.last_line), side: Side::After };
        let (container, cause) = (paths::in_its_scope(&self.path), self.cause());
        let bound = statement.container.clone().and_then(|written| bound(written, first));
        let stored = Stored {
            can_be_bounded: bound.is_some() && !statement.is_looked_up,
            context: self.context,
            finding: self.finding,
            holdings: &self.holdings,
            statement,
            file: &store.file,
            cause,
            is_sure,
        };
        let place = place(store.line);
        if self.finding.verdict == Verdict::Gathered {
            let (conversion, changes) = stored.changes()?;
            return (matches!(conversion, Conversion::Host | Conversion::Moved))
                .then_some(Remedy::Offload { place, changes });
        }
        let is_chain = cause == Cause::Graphs && !stored.is_one_of_many(first);
        let shape = || shape(first, statement);
        if let Some((head, link)) = linked_list(first, statement) {
            return Some(Remedy::CutChain { at: after(), head, link });
        }
        match &statement.form {
            _ if is_chain && statement.uses == Uses::Differentiated && shape() == Some(Shape::Tensor) => {
                let targets = vec![statement.target.clone()?.0];
                return Some(Remedy::DetachState { at: after(), targets, shape: Shape::Leaf });
            }
            // A window that slides is no larger than before, and may keep only graphs.
            Form::Joins { dim } if cause != Cause::Graphs || self.grows_by_copying() => {
                let change = conversions::window(statement.values.first()?, *dim, cause == Cause::Graphs);
                return Some(Remedy::Window { place, container, change });
            }
            Form::Carries { targets } if is_chain && !first.is_scalar => {
                // Whatever reads the state before it is cut still links it to the last step.
                let at = statement.first_read.map_or_else(before, |line| Insertion {
                    place: Place { line, ..place },
                    side: Side::Before,
                });
                return Some(Remedy::DetachState { at, targets: targets.clone(), shape: shape()? });
            }
            _ => {}
        }
        let bound = bound.filter(|_| !is_chain);
        if let Some((conversion, changes)) = stored.changes() {
            let bound = bound.filter(|_| !statement.is_looked_up);
            return Some(Remedy::Convert { place, container, changes, conversion, cause, bound });
        }
        if is_chain {
            let (target, _) = statement.target.clone()?;
            let shape = if statement.form == Form::InPlace { Shape::InPlace } else { shape()? };
            return Some(Remedy::DetachState { at: after(), targets: vec![target], shape });
        }
        // The entry that the statement stores must stay, and only a list can be cut without regard to it.
        let at = if matches!(bound, Some(Bound::List(_))) { after() } else { before() };
        // A lambda stores when it is called, and has no room for another line.
        let at = if is_in_lambda(store, statement) { Insertion { place, side: Side::InLambda } } else { at };
        let part = first.holder.as_ref().filter(|path| paths::typed_steps(path) > self.path.steps.len() + 1);
        let read_later = part.filter(|_| statement.uses == Uses::Elsewhere).map(paths::expression);
        Some(Remedy::Bound { at: Some(at), container, bound: bound?, cause, read_later })
    }

    fn grows_by_copying(&self) -> bool {
        self.holdings
            .iter()
            .any(|it| self.context.growing.get(&it.origin).is_some_and(|pile| pile.by_copying))
    }

    /// Whether this is a variable that each step computes anew from a carried `state`. It keeps every step's graph
    /// only until that state is cut, and to detach it too could stop the program's backward pass.
    pub fn is_result_of(&self, state: &Self) -> bool {
        let own = naming::likely_stores(self.holdings[0], self.finding);
        let is_plain = |store: &&Store| store.statement.as_ref().is_some_and(|it| it.form == Form::Plain);
        let feeds = |store: &Store| match store.statement.as_ref().map(|it| (&it.form, &it.target)) {
            Some((Form::Carries { .. }, _)) => true,
            // A total may only take from the variable.
            Some((Form::Updates | Form::Joins { .. }, Some((name, _)))) => own.iter().all(|it| {
                it.source.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).any(|word| word == name)
            }),
            _ => false,
        };
        [self, state].iter().all(|it| it.cause() == Cause::Graphs)
            && !self.context.holders.gains_entries(self.holdings[0])
            && !own.is_empty()
            && own.iter().all(is_plain)
            && naming::likely_stores(state.holdings[0], state.finding).into_iter().any(feeds)
    }

    /// For a container of the user's whose storing statement is unknown or cannot be changed.
    pub fn without_statement(&self) -> Remedy {
        let (first, container, cause) = (self.holdings[0], paths::in_its_scope(&self.path), self.cause());
        let steps = &self.path.steps;
        let is_variable = matches!(self.path.root, Root::Global { .. } | Root::Local { .. });
        let can_be_typed =
            is_variable && paths::typed_steps(&self.path) == steps.len() && !steps.iter().any(Step::is_entry);
        let gains_entries = self.context.holders.gains_entries(first);
        match bound(container.clone(), first).filter(|_| can_be_typed && gains_entries) {
            Some(bound) => Remedy::Bound {
                // A variable that nothing stores to is another name, which the step may give only later.
                at: in_each_step(self.finding, Some(&self.path.root)).filter(|_| !steps.is_empty()),
                container,
                bound,
                cause,
                read_later: None,
            },
            None if cause == Cause::Graphs && !gains_entries => Remedy::Detach { container },
            None => Remedy::LetGo { container, cause, may_move: self.finding.memory == Memory::Device },
        }
    }

    /// Why an entry keeps more than the user may think.
    fn cause(&self) -> Cause {
        let of = |holding: &&Holding| {
            let steps = holding.holder.as_ref()?.steps.get(self.path.steps.len()..).unwrap_or_default();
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
            found
                .or(matches!(holding.role, Some(Role::Parameter | Role::OptimizerState))
                    .then_some(Cause::Models))
        };
        self.holdings.iter().find_map(of).unwrap_or(Cause::Tensors)
    }
}

/// A place that each step passes, and where `root` can be named: the line of the user's loop that allocates.
pub fn in_each_step(finding: &Finding, root: Option<&Root>) -> Option<Insertion> {
    let (steps, stack) = (finding.growing.as_ref()?, &finding.sites.first()?.stack);
    let frame = stack
        .iter()
        .find(|it| it.user && it.file == steps.file && Some(&it.function) == steps.function.as_ref())?;
    let is_in_scope = match root {
        None => true,
        Some(Root::Local { function, .. }) => function.rsplit('.').next() == Some(&frame.function),
        Some(Root::Global { module: None, .. }) => {
            stack.iter().any(|it| it.function == "<module>" && it.file == frame.file)
        }
        Some(_) => false,
    };
    let place = Place { file: file_name(frame.file.as_deref()?).into(), line: frame.line? };
    // A comprehension's statement runs only once.
    (is_in_scope && frame.line > steps.line).then_some(Insertion { place, side: Side::Before })
}

fn is_in_lambda(store: &Store, statement: &Statement) -> bool {
    let before =
        statement.container.as_deref().and_then(|name| store.source.rsplit_once(&format!("{name}.")));
    before.is_some_and(|(before, _)| before.contains("lambda "))
}

/// If the statement stores the head of a linked list: a name for that head, and the attribute that links it.
fn linked_list(holding: &Holding, statement: &Statement) -> Option<(String, String)> {
    let after_name = holding.holder.as_ref()?.steps.get(statement.named_steps as usize..)?;
    let (head, steps) = match (&statement.target, after_name) {
        (Some((target, subscripts)), _) => match after_name.get(*subscripts as usize)? {
            Step::Repeat(steps) => (target, steps),
            _ => return None,
        },
        (None, [Step::Item, Step::Repeat(steps), ..]) => {
            (&statement.values.first().filter(|value| value.is_primary && !value.has_call)?.text, steps)
        }
        _ => return None,
    };
    let [Step::Attribute(link)] = &steps[..] else { return None };
    Some((head.clone(), link.clone()))
}

/// What the statement's target is, going by the way from it to the tensor.
fn shape(holding: &Holding, statement: &Statement) -> Option<Shape> {
    let at = (statement.named_steps + statement.target.as_ref()?.1) as usize;
    match holding.holder.as_ref()?.steps.get(at..)? {
        [Step::Graph, ..] => Some(Shape::Tensor),
        [_, Step::Graph, ..] => Shape::of_class(holding.classes.get(at)?),
        _ => None,
    }
}

fn bound(container: String, holding: &Holding) -> Option<Bound> {
    let class = holding.classes.get(holding.container? as usize).filter(|_| paths::is_collection(holding))?;
    match class.as_str() {
        "list" => Some(Bound::List(container)),
        "dict" | "defaultdict" | "OrderedDict" => Some(Bound::Dict(container)),
        "deque" => Some(Bound::Deque(container)),
        "set" => Some(Bound::Set(container)),
        _ => None,
    }
}
