-- The words that a model of text has seen.
CREATE TABLE sqlml._lexicon (
    version_id BIGINT NOT NULL,
    word {{ key_text }} NOT NULL,
    stem {{ key_text }},  -- NULL for a stop word
    stem_id BIGINT,
    occurrences BIGINT NOT NULL
);

CREATE TABLE sqlml._roots (
    version_id BIGINT NOT NULL,
    root {{ key_text }} NOT NULL,
    stem_id BIGINT NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._lexicon (version_id, word);
CREATE INDEX ON sqlml._roots (version_id, root);
{% endif %}
