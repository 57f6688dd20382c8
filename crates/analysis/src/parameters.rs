//! What a parameter really costs, with its gradient and its optimizer state.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::ParameterCost;
use super::context::Context;
use super::history::{level_in, total};
use vramtrace_capture::{Capture, Holder, Holding, OriginId, Role, Step, Walk};

const MAX_PARAMETERS: usize = 10;

/// From the walk that saw the most of it: in mid-step, gradients come and go.
pub fn costs(context: &Context) -> Vec<ParameterCost> {
    let mut costs = BTreeMap::<&Holder, (ParameterCost, &str)>::new();
    let is_live = |holding: &&Holding| {
        holding.role == Some(Role::Parameter) && level_in(&context.now, holding.origin).bytes > 0
    };
    for walk in &context.capture.walks {
        for (parameter, holdings) in
            by_parameter(walk).into_iter().filter(|(_, held)| held.iter().any(is_live))
        {
            let of = |role| holdings.iter().filter(move |holding| holding.role == Some(role));
            let bytes = |role| total(of(role).map(|holding| holding.bytes));
            let (cost, optimizer) = costs.entry(parameter).or_default();
            cost.bytes = cost.bytes.max(bytes(Role::Parameter));
            cost.gradient_bytes = cost.gradient_bytes.max(bytes(Role::Gradient));
            cost.optimizer_bytes = cost.optimizer_bytes.max(bytes(Role::OptimizerState));
            if let Some(name) =
                of(Role::OptimizerState).find_map(|holding| optimizer_name(context.capture, holding.origin))
            {
                *optimizer = name;
            }
        }
    }
    let trained = costs.into_iter().filter(|(_, (cost, _))| cost.bytes > 0 && whole(cost) > cost.bytes);
    let mut costs: Vec<_> = trained
        .map(|(parameter, (mut cost, optimizer))| {
            // An optimizer makes state only for a parameter that has had a gradient.
            if cost.optimizer_bytes >= cost.bytes || cost.gradient_bytes == 0 {
                cost.gradient_bytes = cost.bytes;
            }
            ParameterCost { parameter: parameter.to_string(), summary: summary(&cost, optimizer), ..cost }
        })
        .collect();
    costs.sort_by_key(|cost| Reverse(whole(cost)));
    costs.truncate(MAX_PARAMETERS);
    costs
}

fn whole(cost: &ParameterCost) -> u64 {
    total([cost.bytes, cost.gradient_bytes, cost.optimizer_bytes])
}

fn by_parameter(walk: &Walk) -> BTreeMap<&Holder, Vec<&Holding>> {
    let mut parameters = BTreeMap::<_, Vec<_>>::new();
    for holding in walk.holdings.iter().filter(|holding| !holding.is_garbage()) {
        // A path that ends in `[*]` stands for many parameters.
        if let Some(parameter) =
            holding.parameter.as_ref().filter(|path| !path.steps.last().is_some_and(Step::is_entry))
        {
            parameters.entry(parameter).or_default().push(holding);
        }
    }
    parameters
}

/// From the file that allocated the state.
pub fn optimizer_name(capture: &Capture, origin: OriginId) -> Option<&'static str> {
    const NAMES: [&str; 10] =
        ["Adam", "AdamW", "SGD", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "Adafactor"];
    let frames = capture.frames_of(capture.origin(origin).python);
    frames.flat_map(|frame| &frame.calls).find_map(|call| {
        let stem =
            call.file.as_deref()?.rsplit_once("/optim/")?.1.strip_suffix(".py")?.trim_start_matches('_');
        NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(stem))
    })
}

fn summary(cost: &ParameterCost, optimizer: &str) -> String {
    let times = |bytes: u64| (bytes as f64 / cost.bytes as f64).round() as usize;
    let number = |n: usize| {
        ["no", "one", "two", "three", "four", "five", "six"]
            .get(n)
            .map_or_else(|| n.to_string(), |&word| word.into())
    };
    let optimizer = if optimizer.is_empty() { "optimizer" } else { optimizer };
    let state = match times(cost.optimizer_bytes) {
        0 => String::new(),
        1 => format!(", one {optimizer} buffer"),
        buffers => format!(", {} {optimizer} buffers", number(buffers)),
    };
    let multiple = match times(whole(cost)) {
        0 | 1 => "a little over".into(),
        2 => "twice".into(),
        multiple => format!("{} times", number(multiple)),
    };
    format!("costs {multiple} its size: weight, gradient{state}")
}
