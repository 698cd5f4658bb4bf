//! Conditions on a request, in the form that Envoy's filters take.

use envoy_types::pb::envoy::r#type::matcher::v3::HttpRequestHeaderMatchInput;
use envoy_types::pb::xds::core::v3::TypedExtensionConfig;
use envoy_types::pb::xds::r#type::matcher::v3::matcher::matcher_list::predicate::{
    MatchType, PredicateList, SinglePredicate, single_predicate,
};
use envoy_types::pb::xds::r#type::matcher::v3::matcher::matcher_list::{FieldMatcher, Predicate};
use envoy_types::pb::xds::r#type::matcher::v3::matcher::{
    MatcherList, MatcherType, OnMatch, on_match,
};
use envoy_types::pb::xds::r#type::matcher::v3::{Matcher, StringMatcher, string_matcher};
use envoy_types::util::pack_any;

/// Gives `action` if the condition holds, and otherwise none.
pub fn only_if(condition: Predicate, action: impl prost::Name) -> Matcher {
    let only = FieldMatcher {
        predicate: Some(condition),
        on_match: Some(OnMatch {
            on_match: Some(on_match::OnMatch::Action(extension(action))),
            ..Default::default()
        }),
    };
    Matcher {
        matcher_type: Some(MatcherType::MatcherList(MatcherList {
            matchers: vec![only],
        })),
        on_no_match: None,
    }
}

/// Envoy takes no fewer than two, here and in [`any`].
pub fn all(conditions: Vec<Predicate>) -> Predicate {
    predicate(MatchType::AndMatcher(PredicateList {
        predicate: conditions,
    }))
}

pub fn any(conditions: Vec<Predicate>) -> Predicate {
    predicate(MatchType::OrMatcher(PredicateList {
        predicate: conditions,
    }))
}

pub fn not(condition: Predicate) -> Predicate {
    predicate(MatchType::NotMatcher(Box::new(condition)))
}

pub fn header_is(name: &str, value: &str) -> Predicate {
    let exactly = StringMatcher {
        match_pattern: Some(string_matcher::MatchPattern::Exact(value.into())),
        ..Default::default()
    };
    test(header(name), single_predicate::Matcher::ValueMatch(exactly))
}

/// The value of a request's header, as the input of a [`test`].
pub fn header(name: &str) -> TypedExtensionConfig {
    extension(HttpRequestHeaderMatchInput {
        header_name: name.into(),
    })
}

pub fn test(input: TypedExtensionConfig, matcher: single_predicate::Matcher) -> Predicate {
    predicate(MatchType::SinglePredicate(SinglePredicate {
        input: Some(input),
        matcher: Some(matcher),
    }))
}

fn predicate(match_type: MatchType) -> Predicate {
    Predicate {
        match_type: Some(match_type),
    }
}

pub fn extension<Message: prost::Name>(message: Message) -> TypedExtensionConfig {
    TypedExtensionConfig {
        name: Message::NAME.into(),
        typed_config: Some(pack_any(message)),
    }
}
