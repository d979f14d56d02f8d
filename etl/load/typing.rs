//! Decides the type of one column. Pure.
//!
//! A column that exists keeps its type, unless etld made it and a wider one loses nothing. A new column takes
//! its type from `columns`, else from the source's schema, else from its values.

use crate::data::cell::{DeclaredType, Type};
use crate::data::types::{Basis, Family, Needs};
use crate::db::{Column, Dialect, Limit};

pub struct Evidence<'a> {
    pub stored: Option<&'a Column>,
    pub is_key: bool,
    /// The stored column has an integer that a float would round.
    pub holds_long_integers: bool,
    /// From `columns`.
    pub setting: Option<Type>,
    /// From the source's schema.
    pub declared: Option<DeclaredType>,
    /// The broad kind of the values, if there are any.
    pub family: Option<Family>,
}

pub struct Typing {
    pub kind: Option<Type>,
    pub exact: Option<String>,
    pub basis: Basis,
    /// The stored column is to get this type.
    pub widens: bool,
    /// The type that the values need, where the column is not etld's to change.
    pub denied: Option<Type>,
}

impl Evidence<'_> {
    /// The type that the column's cells are read as, or a narrower one of its family, and where that comes from.
    pub fn first_choice(&self) -> (Option<Type>, Basis) {
        let declared = self.declared.as_ref().map(|declared| declared.kind);
        match self.stored_kind().or(self.setting).or(declared) {
            None => (self.family_kind(), Basis::Inferred),
            kind if kind == self.setting => (kind, Basis::Declared),
            kind => (kind, Basis::Table),
        }
    }

    fn family_kind(&self) -> Option<Type> {
        self.family.as_ref().map(|family| family.kind)
    }

    fn stored_kind(&self) -> Option<Type> {
        let stored = self.stored?;
        let comes_as_bytes =
            self.setting.or(self.declared.as_ref().map(|declared| declared.kind)).or(self.family_kind())
                == Some(Type::Bytes);
        match stored.limit {
            Limit::KeepsText if !stored.is_made_by_etld && !comes_as_bytes => Some(Type::Text),
            _ => stored.kind,
        }
    }

    pub fn settle(&self, needs: Needs, dialect: Dialect) -> Typing {
        let may_change = self.stored.is_some_and(|stored| stored.is_made_by_etld) && !self.is_key;
        let (first_choice, first_basis) = self.first_choice();
        let mut typing = Typing { kind: first_choice, exact: None, basis: first_basis, widens: false, denied: None };
        match self.stored_kind() {
            None => {
                typing.kind = first_choice.map(|kind| match first_basis {
                    Basis::Inferred => needs.narrowest(kind),
                    Basis::Table if kind.is_time() && needs.too_fine => Type::Text,
                    _ => self.storable(kind, needs, dialect),
                });
                let declared = self.declared.clone().filter(|declared| Some(declared.kind) == typing.kind);
                typing.exact = declared.and_then(|declared| declared.exact);
                typing.widens = may_change && typing.kind.is_some();
            }
            Some(stored) => match self.wider_than(stored, needs, dialect) {
                Some(wider) if may_change => (typing.kind, typing.widens) = (Some(wider), true),
                wider => typing.denied = wider,
            },
        }
        if typing.basis != Basis::Inferred {
            typing.basis = if typing.kind == self.setting { Basis::Declared } else { Basis::Table };
        }
        typing
    }

    /// SQLite can keep a decimal as text only, which sorts and compares wrongly. So it gets a number type
    /// wherever that keeps every digit.
    fn storable(&self, kind: Type, needs: Needs, dialect: Dialect) -> Type {
        let has_no_scale =
            self.declared.iter().flat_map(|declared| &declared.exact).any(|exact| exact.ends_with(",0)"));
        match kind {
            Type::Decimal if dialect.has_decimals() || needs.text => kind,
            Type::Decimal if !needs.fraction && (needs.precision || has_no_scale) => Type::Integer,
            Type::Decimal if !needs.precision => Type::Float,
            _ => kind,
        }
    }

    /// The type that a column of type `stored` needs, if that is not its own.
    fn wider_than(&self, stored: Type, needs: Needs, dialect: Dialect) -> Option<Type> {
        let declared = self
            .declared
            .as_ref()
            .map(|declared| declared.kind)
            .filter(|&kind| kind == stored || stored.widens_to(kind));
        let needed = match (self.setting.or(declared), stored) {
            (Some(Type::Text), _) if self.setting.is_some() && stored != Type::Bytes => {
                return (stored != Type::Text).then_some(Type::Text);
            }
            (Some(Type::Decimal), Type::Decimal) | (None, Type::Decimal) => {
                return self.outgrows_its_digits().then_some(Type::Decimal);
            }
            (Some(Type::Decimal) | None, Type::Float) if needs.precision => Type::Decimal,
            (Some(kind), _) if kind != stored || self.setting.is_some() => self.storable(kind, needs, dialect),
            (_, Type::Integer) if needs.fraction => {
                if needs.precision {
                    Type::Decimal
                } else {
                    Type::Float
                }
            }
            (_, Type::Date) if needs.time_of_day && !needs.zone => Type::Timestamp,
            _ => stored,
        };
        let needed = if needed == Type::Float && self.holds_long_integers { Type::Decimal } else { needed };
        stored.widens_to(needed).then_some(needed)
    }

    /// The column is a `numeric(p,s)` that etld made, and the source no longer promises to keep within that.
    fn outgrows_its_digits(&self) -> bool {
        let promised = self.declared.as_ref().and_then(|declared| declared.exact.as_ref());
        self.stored.is_some_and(|stored| {
            stored.is_made_by_etld && matches!(stored.limit, Limit::Digits(..)) && promised != Some(&stored.declared)
        })
    }
}
