-- Nearest neighbors on columns. train.sql has the overview.
--
-- A row's vector x has an element for each feature. A numeric feature is imputed if missing,
-- clipped, and scaled to (value - origin) / unit. A categorical feature is encoded as its level's
-- term_id, or 0 for an unknown level, and is treated as one-hot encoded.
-- For a query a and a point b:
--
--                  numeric term    categorical term                        distance
--     euclidean    (a - b)^2       0 if equal, 2 if not, 1 if a is 0       sqrt(sum)
--     manhattan    |a - b|         the same                                sum
--     cosine       a * b           1 if equal, else 0                      1 - sum / (|a| * |b|)
--
-- Steps of training: compute_axes, encode_rows.
-- Steps of a search: encode_rows for the queries, unpack_vectors for both sides, search_vectors.
-- A search for many queries first runs on select_pilot_sample. From its result, add_cost_bounds
-- gives each query a max_cost, with which the full search can skip most points.
{% from 'common/expansion.sql' import SUM_GROUP_SIZE %}
{% from 'common/features/encoding.sql' import center_number, clip_number %}
{% from 'common/features/reading.sql' import read_feature, normalize_level %}
{% from 'common/macros.sql' import normalize_stored_key %}
{% from 'engines/' ~ engine ~ '/top_k.sql' import TESTS_PARTIAL_DISTANCES, select_top_k %}
{% from 'neighbors/macros.sql' import compute_sort_key %}

{# A feature is treated as constant if its standard deviation is below MIN_DEVIATION, or below
   MIN_RELATIVE_DEVIATION times its magnitude. #}
{% set MIN_RELATIVE_DEVIATION, MIN_DEVIATION = '1e-14', '1e-100' %}
{# A vector element's magnitude is 0 or between MIN_MAGNITUDE and MAX_MAGNITUDE, so that no product
   overflows or underflows. #}
{% set MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-60, 1e60 %}
{# The pilot sample contains one of every PILOT_STRIDE points. #}
{% set PILOT_STRIDE = 16 %}
{% set INFINITE_COST = 1e300 %}
{# The radius of a query's bounding box is multiplied by BOX_MARGIN, to allow for rounding error. #}
{% set BOX_MARGIN = 1.000001 %}
{# Partial distances are tested on at most MAX_PARTIAL_FEATURES features, two at a time. #}
{% set MAX_PARTIAL_FEATURES = 12 %}

{# Sum the call block's expression over `features`, in groups that limit the expression depth. #}
{% macro sum_over_features(features) -%}
({% for group in features | batch(SUM_GROUP_SIZE) %}{{ ' + ' if not loop.first }}(
    {% for feature in group %}
    {{ '+ ' if not loop.first }}{{ caller(feature) | trim }}
    {% endfor %}
){% endfor %})
{%- endmacro %}

{# Compute the distance between the query `a` and the point `b` under `metric`. The Euclidean
   distance is squared. #}
{% macro compute_cost(features, metric) -%}
{% set total -%}
{% call(feature) sum_over_features(features) %}
    {% set a, b = 'a.' ~ feature.column, 'b.' ~ feature.column %}
    {% if metric == 'cosine' and feature.is_category %}
    CAST({{ a }} = {{ b }} AS INTEGER)
    {% elif metric == 'cosine' %}
    {{ a }} * {{ b }}
    {% elif feature.is_category %}
    CASE WHEN {{ a }} = {{ b }} THEN 0 ELSE 1 + sign({{ a }}) END
    {% elif metric == 'manhattan' %}
    abs({{ a }} - {{ b }})
    {% else %}
    ({{ a }} - {{ b }}) * ({{ a }} - {{ b }})
    {% endif %}
{% endcall %}
{%- endset %}
{% if metric == 'cosine' %}1 - {{ total }} / (a.norm * b.norm){% else %}{{ total }}{% endif %}
{%- endmacro %}

{# Read the value of `feature` from its column in `inputs`, or from the example's column if `inputs`
   is none. #}
{% macro read_value(feature, inputs) -%}
{% set input = inputs[feature.number - 1] if inputs else none %}
{{ read_feature(feature, input.name, input) if input else feature.column }}
{%- endmacro %}

{# Compute `value` / `unit`, limited to 0 or a magnitude from MIN_MAGNITUDE to MAX_MAGNITUDE. #}
{% macro scale_number(value, unit) -%}
{% set lower_bound %}{{ literal(-MAX_MAGNITUDE) }} * {{ unit }}{% endset %}
{% set upper_bound %}{{ literal(MAX_MAGNITUDE) }} * {{ unit }}{% endset %}
CASE
    WHEN abs({{ value }}) < {{ literal(MIN_MAGNITUDE) }} * {{ unit }} THEN 0
    ELSE {{ clip_number(value, lower_bound, upper_bound) }} / {{ unit }}
END
{%- endmacro %}

-- name: select_terms(terms) -> (...)
-- Select the new version's terms.
SELECT * FROM {{ terms }} AS terms

-- name: compute_axes(terms, options) -> (feature_id, fill, lower_bound, upper_bound, origin, unit)
-- Compute each numeric feature's scaling parameters, `origin` and `unit`.
-- With the option scale, `origin` is the mean or median, and `unit` is the standard deviation.
SELECT
    feature_id,
    fill,
    lowest AS lower_bound,
    highest AS upper_bound,
    {% if options.scale %}
    fill AS origin,
    CASE
        WHEN deviation > greatest({{ MIN_RELATIVE_DEVIATION }} * abs(fill), {{ MIN_DEVIATION }})
        THEN deviation
        ELSE 1
    END AS unit
    {% else %}
    {{ double(0) }} AS origin,
    {{ double(1) }} AS unit
    {% endif %}
FROM {{ terms }} AS terms
WHERE kind = 'number'

-- name: select_stored_axes(point_axes, terms) -> (..., fill, lower_bound, upper_bound)
-- Select a stored version's scaling, imputation and clipping parameters.
SELECT axes.*, fill, lowest AS lower_bound, highest AS upper_bound
FROM {{ point_axes }} AS axes
JOIN {{ terms }} AS terms ON terms.feature_id = axes.feature_id

-- name: encode_rows(rows, carried, axes, terms, features, numeric_features, categorical_features,
--     options, inputs=none) -> (..., x)
-- Encode each row as a vector x.
SELECT
    {{ carried | join(', ') }},
    CAST(ARRAY[
        {% for feature in features %}
        {% if feature.is_category %}
        {{ feature.column }}{{ ',' if not loop.last }}
        {% else %}
        {% set unit %}units[{{ numeric_features.index(feature) + 1 }}]{% endset %}
        {{ scale_number(feature.column, unit) | indent(8) }}{{ ',' if not loop.last }}
        {% endif %}
        {% endfor %}
    ] AS DOUBLE PRECISION[]) AS x
FROM (
    SELECT
        {% for feature in numeric_features %}
        {% set element %}[{{ loop.index }}]{% endset %}
        {{ center_number(
            read_value(feature, inputs),
            'fills' ~ element,
            'origins' ~ element,
            ['lower_bounds' ~ element, 'upper_bounds' ~ element] if options.clip
        ) }} AS {{ feature.column }},
        {% endfor %}
        {% for feature in categorical_features %}
        coalesce(
            levels_{{ feature.number }}.term_id,
            (
                SELECT term_id FROM {{ terms }} AS terms
                WHERE feature_id = {{ feature.number }} AND kind = 'other' AND row_count > 0
            ),
            0
        ) AS {{ feature.column }},
        {% endfor %}
        {% if numeric_features %}
        units,
        {% endif %}
        {% for column in carried %}
        all_rows.{{ column }}{{ ',' if not loop.last }}
        {% endfor %}
    FROM {{ rows }} AS all_rows
    {% if numeric_features %}
    CROSS JOIN (
        SELECT
            array_agg(fill ORDER BY feature_id) AS fills,
            array_agg(lower_bound ORDER BY feature_id) AS lower_bounds,
            array_agg(upper_bound ORDER BY feature_id) AS upper_bounds,
            array_agg(origin ORDER BY feature_id) AS origins,
            array_agg(unit ORDER BY feature_id) AS units
        FROM {{ axes | indent(8) }} AS axes
    ) AS axes
    {% endif %}
    {% for feature in categorical_features %}
    LEFT JOIN (
        SELECT {{ normalize_stored_key('level', feature.argument) }} AS level, term_id
        FROM {{ terms }} AS terms
        WHERE feature_id = {{ feature.number }} AND kind = 'level'
    ) AS levels_{{ feature.number }}
        ON levels_{{ feature.number }}.level
            = {{ as_text(normalize_level(read_value(feature, inputs))) }}
    {% endfor %}
    {{ optimization_barrier }}
) AS centered_rows
{{ optimization_barrier }}

-- name: unpack_vectors(vectors, key, features, options) -> (..., norm?)
-- Unpack each vector into columns, which are faster to compare than an array's elements.
SELECT
    *
    {% if options.metric == 'cosine' %}
    , greatest(sqrt({% call(feature) sum_over_features(features) %}
        {% set x = feature.column %}
        {% if feature.is_category %}sign({{ x }}){% else %}{{ x }} * {{ x }}{% endif %}
    {% endcall %}), {{ literal(MIN_MAGNITUDE) }}) AS norm
    {% endif %}
FROM (
    SELECT
        {{ key }},
        {% for feature in features %}
        x[{{ feature.number }}] AS {{ feature.column }}{{ ',' if not loop.last }}
        {% endfor %}
    FROM {{ vectors | indent }} AS vectors
) AS coordinates
{{ optimization_barrier }}

-- name: select_pilot_sample(coordinates) -> (...)
-- Sample the points for a pilot search.
SELECT * FROM {{ coordinates }} WHERE point_id % {{ PILOT_STRIDE }} = 0

-- name: add_cost_bounds(queries, pilot_result, options) -> (..., max_cost)
-- Compute max_cost, an upper bound on the cost of each query's k nearest neighbors.
-- The k nearest of all the points are no farther than the k nearest of the pilot sample.
SELECT queries.*, coalesce(max_cost, {{ literal(INFINITE_COST) }}) AS max_cost
FROM {{ queries }} AS queries
{{ row_join }} (
    SELECT row_id, max(sort_key) AS max_cost
    FROM {{ pilot_result | indent }} AS pilot_result
    GROUP BY row_id
    HAVING count(*) = {{ options.k }}
) AS bounds ON bounds.row_id = queries.row_id

-- name: search_vectors(queries, coordinates, features, options, excludes_self=false,
--     is_bounded=false, indexed_columns=none) -> (row_id, point_id, cost, sort_key)
-- Compare each query with every point, and keep the {{ options.k }} nearest.
{% set metric = options.metric %}
{% set radius -%}
{{ BOX_MARGIN }} * {{ 'a.max_cost' if metric == 'manhattan' else 'sqrt(a.max_cost)' }}
{%- endset %}
{% call(query_batch) select_top_k(queries, options.k) %}
SELECT row_id, point_id, cost, {{ compute_sort_key('cost', metric == 'cosine') }} AS sort_key
FROM (
    SELECT a.row_id, b.point_id, {{ compute_cost(features, metric) | indent }} AS cost
    FROM {{ query_batch | indent }} AS a
    CROSS JOIN {{ coordinates | indent }} AS b
    {% if excludes_self %}
    WHERE b.point_id <> a.row_id
    {% elif is_bounded %}
    WHERE true
        {# An index finds the points in the bounding box around the query. #}
        {% for column in indexed_columns or () %}
        AND b.{{ column }} BETWEEN a.{{ column }} - {{ radius }} AND a.{{ column }} + {{ radius }}
        {% endfor %}
        {# Prune a point early if its partial cost over two features exceeds max_cost. #}
        {% if TESTS_PARTIAL_DISTANCES and metric != 'cosine' %}
        {% for pair in features[:MAX_PARTIAL_FEATURES] | batch(2) %}
        AND {{ compute_cost(pair, metric) | indent(8) }} <= a.max_cost
        {% endfor %}
        {% endif %}
        AND {{ compute_cost(features, metric) | indent(8) }} <= a.max_cost
    {% endif %}
    {{ optimization_barrier }}
) AS pairs
{% endcall %}

-- name: estimate_tabular_cost(version_id) -> (comparisons)
-- Count the distance computations per query, which equals the number of stored points.
SELECT count(*) AS comparisons FROM sqlml._points WHERE version_id = {{ version_id }}
