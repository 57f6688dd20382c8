//! Notes each optimizer, so that the state which it has yet to make can be counted.

use vramtrace_capture::Optimizer;

use super::describe::Describer;
use super::object::Object;

const MOST_OPTIMIZERS: usize = 16;

impl Describer<'_> {
    /// `groups` is the optimizer's `param_groups`.
    pub fn optimizer(&mut self, optimizer: Object, groups: Object) {
        let Some(&group) = self.leading_referents(groups).last() else { return };
        let mut setting = |name| {
            let value = group.get(name)?;
            // The word after the header is 0 in the float 0.0. In an integer it is the count of digits, shifted from 3.12.
            let word = self.reader.memory.field(value.address(), 2)?;
            let is_tagged = self.reader.classes.layout.minor_version >= 12;
            match self.reader.classes.name(value).as_str() {
                "NoneType" => None,
                "bool" | "int" if is_tagged => Some(word >> 3 != 0),
                _ => Some(word != 0),
            }
        };
        let optimizer = Optimizer {
            has_momentum: setting(c"momentum") == Some(true),
            has_amsgrad: setting(c"amsgrad") == Some(true),
            is_foreach: setting(c"fused") != Some(true) && setting(c"foreach") != Some(false),
            class: self.reader.classes.name(optimizer),
        };
        if self.torch.optimizers.len() < MOST_OPTIMIZERS {
            self.torch.optimizers.push(optimizer);
        }
    }
}
