//! Which of a module's imports to change, and to what. Every check comes before the first change.

use core::ffi::CStr;

use arrayvec::ArrayVec;

use super::binding::{Binding, Function, Role};
use super::{blocks, while_patching};
use crate::abi::status::{Error, VTH_CANNOT_PATCH, VTH_FOREIGN_RUNTIME, VTH_NOTHING_TO_REDIRECT};
use crate::adapter::malloc;
use crate::base::stacks;
use crate::handle::Handle;
use crate::os::patch::{Address, Image, Import, ImportKind, Module, Provider, Thunks};

/// More than any runtime has functions, for a module that imports from two.
const MOST_CHANGES: usize = 64;

/// The change to every import of one function from one library.
struct Change<'a> {
    name: &'a CStr,
    library: Option<&'a CStr>,
    role: Role,
    thunk: Address,
    original: Address,
    /// Whether the module's code may use the function's address for more than calls.
    is_address_taken: bool,
}

pub struct Plan<'a> {
    image: &'a Image<'a>,
    heap: Handle,
    holds_this_library: bool,
    thunks: Thunks,
    changes: ArrayVec<Change<'a>, MOST_CHANGES>,
}

impl<'a> Plan<'a> {
    pub fn new(
        module: &Module,
        image: &'a Image<'a>,
        functions: &[&[Function]],
        heap: Handle,
    ) -> Result<Self, Error> {
        let functions = || functions.iter().copied().flatten();
        let imports = || {
            image
                .imports()
                .filter_map(|import| Some((functions().find(|it| it.name == import.name)?, import)))
        };
        // The runtime's operators call each other, so a replacement of any one changes what they all do.
        let providers =
            || functions().filter(|it| it.role.is_operator()).map(|it| module.provider_of(it.name, None));
        let has_own_operators = imports()
            .any(|(function, import)| function.role.is_operator() && import.is_own)
            || providers().any(|provider| provider == Provider::Private);
        let has_foreign_operators = providers().any(|provider| provider == Provider::Foreign);

        let mut plan = Self {
            image,
            heap,
            holds_this_library: module.contains((Self::carry_out as *const ()).addr()),
            thunks: Thunks::new().ok_or(Error(VTH_CANNOT_PATCH))?,
            changes: ArrayVec::new(),
        };
        for (function, import) in imports() {
            let is_operator = function.role.is_operator();
            // Operators of its own draw on its `malloc`, or on memory that was never the runtime's.
            if is_operator && has_own_operators {
                continue;
            }
            let provider = match import {
                Import { is_own: true, .. } => Provider::Private,
                Import { kind: ImportKind::Variable, .. } => module.provider_of(import.name, import.library),
                _ => module.provider(&import),
            };
            match provider {
                Provider::Runtime(_) if is_operator && has_foreign_operators => {
                    return Err(Error(VTH_FOREIGN_RUNTIME));
                }
                Provider::Runtime(original) => {
                    plan.add(function, &import, original).ok_or(Error(VTH_CANNOT_PATCH))?
                }
                Provider::Absent => {}
                Provider::Private | Provider::Foreign => return Err(Error(VTH_FOREIGN_RUNTIME)),
            }
        }
        if !plan.changes.iter().any(|change| change.role.allocates()) {
            return Err(Error(VTH_NOTHING_TO_REDIRECT));
        }
        plan.thunks.seal().ok_or(Error(VTH_CANNOT_PATCH))?;
        Ok(plan)
    }

    fn change_to(&self, import: &Import) -> Option<&Change<'a>> {
        self.changes.iter().find(|change| change.is_for(import))
    }

    fn add(&mut self, function: &Function, import: &Import<'a>, original: Address) -> Option<()> {
        if self.change_to(import).is_none() {
            stacks::note_entries(&[function.replacement]);
            let binding = Binding::new(self.heap, original)?;
            let thunk = self.thunks.add(function.replacement.addr(), function.arity, binding)?;
            let (name, library, role) = (import.name, import.library, function.role);
            self.changes
                .try_push(Change { name, library, role, thunk, original, is_address_taken: false })
                .ok()?;
        }
        if !function.role.allocates() && import.kind == ImportKind::Address && self.image.is_read(import) {
            self.changes.iter_mut().find(|change| change.is_for(import))?.is_address_taken = true;
        }
        Some(())
    }

    /// Each import that is to change.
    fn targets(&self) -> impl Iterator<Item = (Import<'a>, &Change<'a>)> {
        self.image.imports().filter_map(|import| {
            let change = self.change_to(&import)?;
            // A gate gets a free anyway, so its address can stay equal to every other module's.
            let keeps_address = match import.kind {
                ImportKind::Call => false,
                ImportKind::Address => change.is_address_taken,
                ImportKind::Variable => !change.role.allocates(),
            };
            (!keeps_address).then_some((import, change))
        })
    }

    /// The gates must be in.
    pub fn carry_out(self) -> Result<(), Error> {
        while_patching(|| {
            // SAFETY: the first round changes nothing, and finds out whether the system lets each word change.
            // In the second, each thunk does what the runtime's function does.
            unsafe {
                self.targets().try_for_each(|(import, _)| self.image.rebind(&import, |value| value))?;
                blocks::adopt(self.heap);
                if self.holds_this_library {
                    self.changes.iter().for_each(Change::spare_malloc_table);
                }
                self.targets().for_each(|(import, change)| {
                    _ = self.image.rebind(&import, |old| change.new_value(&import, old))
                });
            }
            Some(())
        })?;
        self.thunks.keep();
        Ok(())
    }
}

impl Change<'_> {
    fn is_for(&self, import: &Import) -> bool {
        (self.name, self.library) == (import.name, import.library)
    }

    /// A variable that the module has set to something else keeps its value.
    fn new_value(&self, import: &Import, old: Address) -> Address {
        if import.kind == ImportKind::Variable && old != self.original { old } else { self.thunk }
    }

    /// Keeps `vth_mt_malloc` on the runtime's allocator.
    fn spare_malloc_table(&self) {
        match self.name.to_bytes() {
            // SAFETY: that is where the import leads.
            b"malloc" => unsafe { malloc::bypass_import(self.original) },
            b"HeapAlloc" => malloc::bypass_static_runtime(),
            _ => {}
        }
    }
}
