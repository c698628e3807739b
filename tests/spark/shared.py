"""Lists the tests of other modules that also run on Spark.

SHARED maps each module to test name prefixes. CI runs only the tests in SHORT.
"""

SHARED = {
    "against_scikit_learn": [
        "probabilities_match_scikit_learn",
        "evaluation_matches_scikit_learn",
        "holdout_metrics_use_model_trained_without_holdout",
    ],
    "association_rules": [
        "repeated_item_counts_once_and_thresholds_are_inclusive",
        "itemset_counts_are_exact_when_covers_span_several_blocks",
        "training_and_batch_prediction_accept_item_lists",
        "training_accepts_integer_items_and_skips_null_rows",
        "estimate_within_limit_does_not_change_itemsets",
        "groceries_dataset_gives_expected_itemset_and_rule_counts",
    ],
    "bayes_columns": [
        "column_probabilities_match_scikit_learn",
        "holdout_model_excludes_held_out_rows",
        "constant_and_empty_columns_do_not_affect_probabilities",
        "probabilities_match_reference_at_extreme_magnitudes",
        "missing_drop_skips_null_numbers_and_keeps_null_texts",
    ],
    "calibration": [
        "calibration_matches_reference_fit_on_out_of_fold_scores",
        "svm_calibration_preserves_effect_of_class_weight",
    ],
    "decisions": [
        "every_interface_applies_decision_threshold",
        "calibrated_probabilities_match_observed_accuracy",
        "multiclass_model_has_curves_for_any_label",
        "small_holdout_disables_calibration",
    ],
    "ensembles": [
        "bootstrap_weights_rows_by_draw_count",
        "every_tree_has_rows_at_minimal_sample_size",
    ],
    "features": [
        "numbers_stored_as_text_are_parsed",
        "nan_and_infinity_are_treated_as_missing_values",
        "missing_option_imputes_or_drops_missing_numeric_values",
        "missing_level_has_own_term_and_unseen_level_predicts_mean",
        "numeric_category_has_levels_in_numeric_order",
        "categorical_real_level_uses_shortest_decimal_representation",
    ],
    "holdout": [
        "small_table_has_no_holdout_metrics",
        "split_assigns_duplicate_rows_to_one_partition",
        "split_assigns_rows_with_equal_key_to_one_partition",
        "low_cardinality_rows_are_split_by_row_count",
        "split_keeps_training_rows_for_rare_label",
        "views_report_holdout_metrics",
        "evaluation_counts_unknown_labels_as_errors",
    ],
    "incremental": [
        "incremental_training_reuses_stored_counts",
        "changes_to_old_rows_force_full_training",
    ],
    "kmeans": [
        "training_reduces_k_to_the_number_of_distinct_points",
        "centroids_are_cluster_means_in_source_units",
    ],
    "known_answers": [
        "batch_prediction_includes_rows_with_unknown_or_missing_words",
        "long_text_does_not_underflow",
        "unseen_inflection_matches_known_stem",
        "tokenizer_normalizes_composition_and_case",
        "text_is_not_executed_as_sql",
        "blank_texts_and_missing_labels_are_skipped_and_counted",
    ],
    "linear_svm": ["holdout_metrics_use_model_fitted_without_holdout"],
    "logistic_regression": [
        "fit_matches_statsmodels",
        "separable_rows_are_classified_and_reported",
        "separable_rows_are_fitted_with_smoothed_labels",
        "holdout_metrics_use_model_fitted_without_holdout",
        "warm_start_from_sample_converges_within_three_iterations",
    ],
    "numeric_items": ["rules_match_numbers_in_any_format"],
    "rare_groups": [
        "tree_isolates_rare_label_with_contiguous_feature_values",
        "rare_predictive_level_is_not_merged_into_other_level[spark-tree",
    ],
    "regression": [
        "null_target_is_skipped_and_null_feature_is_imputed",
        "warning_names_constant_and_collinear_columns",
        "slope_is_exact_for_integer_columns",
        "training_accepts_quoted_identifiers",
        "training_supports_300_levels",
        "large_residuals_do_not_overflow",
        "null_group_has_own_model_and_single_row_group_uses_overall_model",
    ],
    "regression_references": [
        "coefficients_match_nist_certified_values",
        "weighted_fit_matches_statsmodels_at_custom_confidence",
        "group_models_match_statsmodels",
        "residual_tests_match_statsmodels",
        "evaluation_matches_statsmodels_and_skips_missing_targets",
    ],
    "text": [
        "tokenizer_splits_words_in_any_script",
        "bigrams_distinguish_word_order",
        "model_combines_several_text_columns",
        "tokenizer_drops_tokens_above_max_length",
    ],
    "word_forms": [
        "every_unicode_variant_of_word_predicts_same_label",
        "training_vocabulary_equals_folded_tokens",
    ],
    "trees": [
        "classification_matches_scikit_learn",
        "categorical_split_selects_optimal_level_subset",
        "missing_values_are_assigned_to_child_with_highest_gain",
        "conditions_format_time_thresholds[spark-TIMESTAMP",
        "high_cardinality_noise_is_not_chosen_as_split",
        "sampled_tree_recounts_leaves_on_all_rows",
        "held_out_rows_do_not_leak_into_metrics",
    ],
}

SHORT = {
    "known_answers": ["tokenizer_normalizes_composition_and_case", "text_is_not_executed_as_sql"],
    "regression": ["training_accepts_quoted_identifiers"],
}


def is_listed(prefixes_by_module, item):
    prefixes = prefixes_by_module.get(item.path.stem.removeprefix("test_"), ())
    return item.name.removeprefix("test_").startswith(tuple(prefixes))
