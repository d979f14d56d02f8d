//! What is masked and what is not, as tables of cases. Every secret here is invented.

use proptest::prelude::*;

use super::*;

const RANDOM: &str = "q7Lm2Xv9Rt4Kp8Wz3Nc6";

#[test]
fn a_secret_is_masked_in_each_spelling_and_across_a_cut() {
    register("hunter/two\"2");
    assert_eq!(scrub(r#"a hunter/two"2 b hunter%2Ftwo%222 c hunter/two\"2"#), "a *** b *** c ***");
    assert_eq!(excerpt("key hunter/two\"2 end", 8), "key ***… (12 more characters)");
    register("sé same/😀&x");
    let spellings = [
        "s%c3%a9%20same%2f%f0%9f%98%80%26x",
        "s%C3%A9+same/%F0%9F%98%80%26x",
        "s%25C3%25A9%2520same%252F😀&x",
        r"s\u00e9 same\/\ud83d\ude00\u0026x",
        "sé \x1b[01;31m\x1b[Ksame\x1b[m\x1b[K%2F😀&x",
    ];
    for spelling in spellings {
        assert_eq!(scrub(&format!("50% é {spelling} \\n")), "50% é *** \\n", "{spelling}");
    }
}

#[test]
fn a_password_in_any_url_is_masked() {
    assert_eq!(scrub("to postgres://ana:p@ss@db:5432/x"), "to postgres://ana:***@db:5432/x");
    assert_eq!(scrub("postgres://db/x?password=abc&a=1"), "postgres://db/x?password=***&a=1");
    assert_eq!(scrub("(https://h/v1?a=1&apikey=abc)"), "(https://h/v1?a=1&apikey=***)");
    assert_eq!(scrub("http://db:5432/a@b"), "http://db:5432/a@b");
}

#[test]
fn a_secret_that_nobody_registered_is_masked_by_its_shape() {
    let shapes = [
        "https://***@o1.ingest.sentry.io/42",
        "https://***:***@github.com/a/b",
        "(https://hooks.slack.com/***)",
        "https://account.blob.core.windows.net/c?sv=2024&sig=***",
        "dsn app:***@tcp(db:3306)/shop",
        "AccountName=shop;AccountKey=***;EndpointSuffix=core.windows.net",
        "host=db password='***' user=ana",
        r#"{"client_secret": "***", "access_token":"***", "user": "ana"}"#,
        "> Authorization: Bearer ***",
        "+ export API_KEY=***",
        "> Cookie: ***",
        "+ curl -s -u bob:*** https://example.com",
        "+ sync --password *** --api-key '***' --verbose",
        "-----BEGIN RSA PRIVATE KEY-----***-----END RSA PRIVATE KEY-----",
    ];
    for masked in shapes {
        let secret = if masked.contains("Cookie") { format!("a=1; session={RANDOM}") } else { RANDOM.to_owned() };
        assert_eq!(scrub(&masked.replace("***", &secret)), masked);
        assert_eq!(scrub(masked), masked);
    }
    for prefix in ["ghp_", "xoxb-12-", "sk_live_", "sk-", "eyJ"] {
        assert_eq!(scrub(&format!("got {prefix}{RANDOM}.")), "got ***.");
    }
}

#[test]
fn a_short_key_is_masked_beside_its_name_and_as_a_part_of_a_variable() {
    assert_eq!(scrub("url: /v1/x?api_key=Qm7urlKey12345"), "url: /v1/x?api_key=***");
    assert_eq!(scrub(r#"{"refresh_token":"rrrr8877665544"}"#), r#"{"refresh_token":"***"}"#);
    register_variable("BASIC_AUTH", "bob:Xq7b0bsPassw0rd");
    assert_eq!(scrub("X-Api-Key: sekretLLL999xx"), "X-Api-Key: ***");
    register_variable("API_TOKENS", "first-key-0001,second-key-0002");
    assert_eq!(scrub("bob Xq7b0bsPassw0rd second-key-0002"), "bob *** ***");
}

#[test]
fn what_only_resembles_a_secret_is_left() {
    let lines = [
        "https://ana@bitbucket.org/a/b ssh://deploy-user-of-shop@host",
        "https://h/v1?sort_key=name&auth=false&token_ttl=86400",
        "psql password=$PGPASSWORD password={{ env.PASSWORD }} WHERE password=:password",
        "error: --password is required; docker run -u 1000:1000 --key name --token $TOKEN",
        "password: is too short; a.password = b.password; PWD=/project",
        "key=0123456789abcdef0123 primary_key=id npm_config_registry_of_the_shop",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b at 12:30:05, 50% done",
    ];
    for line in lines {
        assert_eq!(scrub(line), line);
    }
}

#[test]
fn variables_are_secret_by_name() {
    for name in ["API_KEY", "APIKEY", "PGPASSWORD", "APCA_API_KEY_ID", "db_pass", "MYSQL_PWD"] {
        assert!(is_secret_name(name), "{name}");
    }
    for name in ["PWD", "PATH", "KEYBOARD", "TELEGRAM_BOT_TOKEN_FILE", "SSH_AUTH_SOCK"] {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn a_setting_is_no_secret_and_a_weak_password_is_one() {
    let is_secret = |pair: &str| pair.split_once('=').is_some_and(|(name, value)| holds_secret(name, value));
    let settings = "AUTH_ENABLED=false TOKEN_TTL=86400 AUTH_USER=admin USE_AUTH=False MAX_KEYS=10000 LLM_MAX_TOKENS=16000 SORT_KEY=created_at \
                    TOKEN_REFRESH_AFTER=90min TOKEN_URL=https://login.example.com/token SSL_KEY=/etc/passwd \
                    JIRA_PROJECT_KEY=SALES S3_KEY=exports/orders.csv TURKEY=Ankara TOKEN_SYMBOL=MATIC \
                    SLACK_API=https://slack.com/api/conversations.history";
    for setting in settings.split(' ') {
        assert!(!is_secret(setting), "{setting}");
    }
    let secrets = "DB_PASSWORD=admin PASSWORD_PROD=123456 API_KEY=123456 APCA_API_KEY_ID=invented-id AUTH=ana:hunter \
                   WEBHOOK_URL=https://example.com/a PRIMARY_KEY=q7Lm2Xv9 AUTH_HEADER=q7Lm2Xv9Rt4Kp8Wz3Nc6 MAX_PASSWORD=hunter \
                   AUTH_USER=ana:hunter ODBC=Server=db;Pwd=<hunter";
    for secret in secrets.split(' ') {
        assert!(is_secret(secret), "{secret}");
    }
}

#[test]
fn in_data_only_a_whole_known_secret_or_a_password_is_masked() {
    register("73310");
    assert_eq!(scrub_data("order-2733101 pin 73310 ftp://a:b@c"), "order-2733101 pin *** ftp://a:***@c");
    let guesses = format!("https://h/?page_token=abc ghp_{RANDOM} password=x");
    assert_eq!(scrub_data(&guesses), guesses);
}

#[test]
fn a_sources_identity_does_not_follow_the_masking() {
    register_variable("SOME_AUTH_USER", "operator");
    let request = format!("https://h/operator/ghp_{RANDOM}?sort_key=name&sig=abc");
    assert_eq!(identity::without_secrets(&request), format!("https://h/***/ghp_{RANDOM}?sort_key=***&sig=abc"));
}

proptest! {
    #[test]
    fn no_text_breaks_the_search(
        text in r#"(://|curl -u | --password |Cookie: a=|@tcp\(|password|[=:@?&"' /é😀\\]|%[0-9a-fC]{2}|\\u00e9|\x1b\[m|\x1b|-----BEGIN PRIVATE KEY-----|ghp_q7Lm2Xv9Rt4Kp8Wz3){0,24}"#,
        limit in 0..80usize,
    ) {
        excerpt(&text, limit);
        scrub_data(&text);
        holds_secret("SLACK_URL", &text);
    }
}
