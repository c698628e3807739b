-- The routines that normalize and stem text, with the same results under every collation.

-- name: create_lower_nfc(characters)
-- Normalize Unicode text to NFC, and convert it to lower case.
CREATE OR REPLACE FUNCTION sqlml._lower_nfc(original TEXT) RETURNS TEXT
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
AS $$
DECLARE
    result TEXT COLLATE "C" := original;
    capital TEXT COLLATE "C";
BEGIN
    IF result IS NOT NFC NORMALIZED THEN
        result := normalize(result, NFC);
    END IF;
    result := lower(result);
    -- Iterate once per distinct uppercase letter. A single translate() call would scan the whole
    -- case map for every character.
    LOOP
        capital := substring(result FROM '[{{ characters.build_upper_case_ranges() }}]');
        EXIT WHEN capital IS NULL;
        result := replace(result, capital, translate(
            capital,
            '{{ characters.build_lower_case_map() | join }}',
            '{{ characters.build_lower_case_map().values() | join }}'
        ));
    END LOOP;
    RETURN result;
END
$$

-- name: create_fold_text(characters, folding)
-- Apply the steps of fold_text in sqlml/core/text/folding.py.
{% set replacements = dict(characters.build_lower_case_map(), **folding.build_replacements()) %}
{% set replacements_json -%}
{ {%- for character, folded in replacements.items() -%}
"{{ character }}":"{{ folded }}"{{ ',' if not loop.last }}
{%- endfor -%} }
{%- endset %}
CREATE OR REPLACE FUNCTION sqlml._fold_text(original TEXT) RETURNS TEXT
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
AS $$
DECLARE
    result TEXT COLLATE "C" := lower(original COLLATE "C");
    is_affected BOOLEAN := {{ regexp_matches('result', folding.build_affected_class()) }};
    replaced TEXT COLLATE "C";
BEGIN
    IF is_affected THEN
        result := {{ replace_all('result', folding.WORD_BREAK_PATTERN, '\\1 ') }};
        result := {{ replace_all('result', folding.DELETED_PATTERN, '') }};
    END IF;
    -- Iterate once per distinct character to replace, including non-ASCII uppercase letters.
    LOOP
        replaced := substring(result FROM '[{{ characters.format_ranges(replacements) }}]');
        EXIT WHEN replaced IS NULL;
        result := replace(result, replaced, CAST('{{ replacements_json }}' AS JSONB) ->> replaced);
    END LOOP;
    IF is_affected THEN
        result := {{ replace_all('result', folding.OPTIONAL_MARK_PATTERN, '\\1\\2\\3') }};
    END IF;
    RETURN CASE WHEN result IS NFC NORMALIZED THEN result ELSE normalize(result, NFC) END;
END
$$

-- name: create_stemmers(languages)
-- Create a Snowball dictionary for each language. The built-in ones would also remove stop words.
DO $$
DECLARE
    language TEXT;
BEGIN
    FOREACH language IN ARRAY ARRAY['{{ languages | join("', '") }}'] LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_catalog.pg_ts_dict
            WHERE dictname = '_stem_' || language AND dictnamespace = CAST('sqlml' AS regnamespace)
        );
        EXECUTE format(
            'CREATE TEXT SEARCH DICTIONARY sqlml.%I '
                || '(TEMPLATE = pg_catalog.snowball, LANGUAGE = %I)',
            '_stem_' || language, language
        );
    END LOOP;
END
$$
