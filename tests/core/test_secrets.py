"""What is masked in text that leaves the machine."""

import pytest

from tsq.core.secrets import is_secret_name, mask, secrets_in


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "WANDB_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "--api-key",
        "db.password",
        "apiKey",
        "OPENAI_KEY_2",
        "SLACK_WEBHOOK_URL",
        "--auth",
        "MYSQL_PWD",
        "GITHUB_PAT HF_TOKEN_WRITE SECRET_KEY_BASE",
    ],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "PWD",
        "PATH",
        "max_tokens",
        "--tokenizer",
        "TOKENIZERS_PARALLELISM",
        "SSH_AUTH_SOCK",
        "monkey",
        "TOKEN_FILE",
    ],
)
def test_names_of_other_things(name):
    assert not is_secret_name(name)


def test_secrets_are_found_in_each_form_that_a_job_may_have_them():
    argv = [
        "run",
        "--amp",
        "--api-key",
        "one one",
        "--token=two2",
        "db.password=three",
        "--lr",
        "1",
    ]
    argv += ["HF_TOKEN='four' x --secret five5", "--db", "postgres://me:six666@host/db"]
    found = secrets_in(argv, {"MY_SECRET": "seven", "USE_TOKEN": "1", "HOME": "/home/me"})
    assert {"one one", "two2", "three", "four", "five5", "six666", "seven"} <= found
    assert not found & {"1", "/home/me", "--api-key"}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("401 for hf_abcdefghijkl.", "401 for ***."),
        ("cut short: hf_abcdefg…", "cut short: ***…"),
        ("Namespace(api_key='other', lr=0.1)", "Namespace(api_key='***', lr=0.1)"),
        ('{"password": "a b"}', '{"password": "***"}'),
        ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
        ("https://me:p@ss@host/x?token=abcd&y=1", "https://me:***@host/x?token=***&y=1"),
        (
            "Command '['x', '--api-key', 'abc', '--lr']'",
            "Command '['x', '--api-key', '***', '--lr']'",
        ),
        ("https://ghp_0123456789abcdefghij@host/x", "https://***@host/x"),
        ("pg://me:a/b@db?X-Amz-Signature=abcd", "pg://me:***@db?X-Amz-Signature=***"),
        ("sort_key=loss max_token=4096 http://host:80/a@b", None),
        ("KeyError: 'lr' loss_per_token=0.3 max_tokens=4096", None),
    ],
)
def test_masking(text, masked):
    assert mask(text, {"hf_abcdefghijkl"}) == (masked or text)
