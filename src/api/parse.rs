//! Reads JSON into a type, and says at which field that fails.
//!
//! Each pair of a type and a deserializer is compiled anew, and the program is most of what an idle
//! pod holds. So Kubernetes' large types are read only through here, whatever they came as.

use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
#[error("{}{why}", if path == "." { String::new() } else { format!("{path}: ") })]
pub struct Error {
    pub path: String,
    /// It may quote the value.
    pub why: String,
}

pub fn text<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| describe(&error))
}

pub fn value<T: DeserializeOwned>(json: &Value) -> Result<T, Error> {
    text(&json.to_string())
}

/// The line and column are those of a text that no one wrote, so they are left out.
fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    let cause = error.inner();
    let place = format!(" at line {} column {}", cause.line(), cause.column());
    Error {
        path: error.path().to_string(),
        why: cause.to_string().trim_end_matches(&place).into(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PodSpec;
    use serde_json::json;

    #[test]
    fn an_error_names_the_field_and_no_line() {
        let cases = [
            (
                json!({"containers": [{"name": 1}]}),
                "containers[0].name: invalid type: integer `1`, expected a string",
            ),
            (json!(1), "invalid type: integer `1`, expected PodSpec"),
        ];
        for (written, expected) in cases {
            assert_eq!(
                super::value::<PodSpec>(&written).unwrap_err().to_string(),
                expected
            );
        }
    }
}
