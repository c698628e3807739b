"""Benchmarks each case through every sqlml interface, and compares it with its peer library."""

from contextlib import suppress
from functools import cached_property, partial
from itertools import count

import sqlml
from benchmarks import pgbench, processes, training
from benchmarks.peers import scripts
from benchmarks.results import Figure, Subject
from benchmarks.stored_calls import MAX_CALLS, MODEL, measure_stored_call, render_call
from benchmarks.timing import measure_call_milliseconds, measure_min_seconds, measure_seconds

# measure_batch_by_function increases the row count until its query takes this many seconds.
_MIN_FUNCTION_SECONDS = 0.8


def run_comparisons(cases, shapes, engines, measurements, settings, databases, results):
    """Load each input once for each engine, and run all the cases that use it."""
    cases_by_input = {}
    for case in cases:
        for shape, source in case.inputs.items():
            if shape in shapes:
                cases_by_input.setdefault(source, []).append((case, shape))
    for source, shared_cases in cases_by_input.items():
        for engine in (each for each in engines if each in source.engines):
            first, shape = shared_cases[0]
            with results.capture_failure(Subject(first.name, shape, engine)):
                tables = source.build_tables(engine, settings)
                with databases.create_database(
                    engine, train=tables.train, unseen=tables.test_inputs
                ) as database:
                    for case, shape in shared_cases:
                        runner = CaseRunner(case, shape, tables, database, settings.repeats)
                        runner.run_measurements(
                            measurements, Subject(case.name, shape, engine, tables.title), results
                        )


class CaseRunner:
    """Benchmarks one case on one input and database. `measure_*` methods yield `Figure` objects."""

    def __init__(self, case, shape, tables, database, repeats):
        self._case, self._tables, self._database, self._repeats = case, tables, database, repeats
        self._options = {**case.options, **case.inputs[shape].options}
        self._is_trained_once = case.is_slow and shape != "small"
        self._model_names = (f"model_{number}" for number in count())
        self._peer_file = database.directory / "peer.pickle"
        self._failures = {}

    def run_measurements(self, measurements, subject, results):
        for measurement in measurements:
            is_supported = self._database.is_postgres or not measurement.needs_postgres
            if is_supported and not (measurement.is_expensive and self._is_trained_once):
                with (
                    results.capture_failure(subject, measurement.name),
                    self._database.disconnect_on_error(),
                ):
                    for figure in measurement.measure(self, partial(Figure, measurement.name)):
                        results.add_figure(subject, figure)
        for name in self._database.db.model_names():
            self._database.db.drop(name)

    def measure_training(self, make_figure):
        if self._is_trained_once:
            yield from self._measure_training_in_subprocess(make_figure)
            return
        self._database.warm_cache("train")
        ours = measure_min_seconds(
            self._repeats, partial(self._time_training, self._case.no_evaluation_options)
        )
        yield self._compare_with_peer_fit(make_figure, ours)

    def measure_default_training(self, make_figure):
        if self._case.no_evaluation_options:
            yield self._compare_with_peer_fit(
                make_figure, measure_min_seconds(self._repeats, partial(self._time_training, {}))
            )

    def measure_training_on_duckdb(self, make_figure):
        def time_training():
            db, name = self._database.db, next(self._model_names)
            algorithm = self._create_algorithm(self._case.no_evaluation_options)
            return training.time_training(db, name, algorithm, on="duckdb")

        yield self._compare_with_peer_fit(
            make_figure, measure_min_seconds(self._repeats + 1, time_training)
        )

    def measure_training_by_procedure(self, make_figure):
        self._get_or_train_model()
        call = f"CALL sqlml.retrain('{MODEL}')"
        yield self._compare_with_peer_fit(
            make_figure, self._time_best_run(partial(self._database.db.sql, call))
        )

    def measure_training_by_command(self, make_figure):
        options = {**self._options, **self._case.no_evaluation_options}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        arguments = self._case.algorithm.name, "--from=train", *flags
        peer = next(each for each in self._create_peers() if each.name == self._fastest_peer.name)
        ours = self._run_in_subprocess(
            lambda address: processes.run_sqlml(
                address, "train", next(self._model_names), *arguments
            )
        )
        theirs = self._run_in_subprocess(
            lambda address: processes.run_function(
                scripts.train_and_save_peer, address, peer, self._peer_file
            )
        )
        yield make_figure(ours.seconds, theirs.seconds)
        yield self._build_memory_measurement(ours, theirs)

    def measure_batch_prediction(self, make_figure):
        yield make_figure(self._batch_seconds, self._peer_batch_seconds)
        metric = self._case.quality
        ours, theirs = (
            metric(
                self._tables,
                self._database.exporter.fetch_frame(f"SELECT * FROM {table} ORDER BY id"),
            )
            for table in ("scored", "peer_scored")
        )
        yield Figure("quality", float(ours), float(theirs), "", metric.title)

    def measure_batch_by_procedure(self, make_figure):
        self._get_or_train_model()
        call = f"CALL sqlml.predict_table('{MODEL}', 'unseen', 'by_call', keep => ARRAY['id'])"
        yield make_figure(
            self._time_best_run(partial(self._database.db.sql, call), "by_call"),
            self._peer_batch_seconds,
        )

    def measure_batch_by_command(self, make_figure):
        self._get_or_train_model()
        scripts.save_peer(self._fastest_peer, self._peer_file)
        arguments = "predict", MODEL, "--from=unseen", "--into=by_process", "--keep=id"
        ours = self._run_in_subprocess(lambda address: processes.run_sqlml(address, *arguments))
        script = partial(processes.run_function, scripts.load_peer_and_predict)
        theirs = self._run_in_subprocess(
            lambda address: script(address, self._peer_file, "by_process")
        )
        yield make_figure(ours.seconds, theirs.seconds)

    def measure_batch_by_function(self, make_figure):
        """Time the stored function and the peer on table `unseen`, or on a subset if it is slow."""
        row_count = 100
        while row_count < len(self._tables.unseen):
            self._database.drop_table("subset")
            self._database.db.sql(
                f"CREATE TABLE subset AS SELECT * FROM unseen WHERE id < {row_count}"
            )
            self._database.flush_table("subset")
            if (elapsed := self._time_function("subset")) > _MIN_FUNCTION_SECONDS:
                repeat_times = (self._time_function("subset") for _ in range(self._repeats - 1))
                ours = min([elapsed, *repeat_times])
                batch = self._time_batch("subset", "subset_scored")
                theirs = self._time_peer_batch("subset", "subset_scored")
                yield make_figure(
                    ours, theirs, over_batch=ours / batch, note=f"on {row_count:,} rows"
                )
                return
            row_count = int(
                float(f"{row_count * min(30, 1.5 * _MIN_FUNCTION_SECONDS / elapsed):.2g}")
            )
        ours = measure_min_seconds(self._repeats, partial(self._time_function, "unseen"))
        yield make_figure(ours, self._peer_batch_seconds, over_batch=ours / self._batch_seconds)

    def measure_python_call(self, make_figure):
        model = self._get_or_train_model()
        ours = measure_call_milliseconds(
            lambda values: model.predict(*values),
            self._list_single_call_inputs(self._argument_names),
        )
        yield make_figure(ours, self._peer_call_milliseconds, "ms")

    def measure_driver_call(self, make_figure):
        inputs = self._list_single_call_inputs(self._argument_names)
        ours = measure_stored_call(self._database.driver, self._arguments, inputs)
        yield make_figure(ours, self._peer_call_milliseconds, "ms")

    def measure_pgbench_rate(self, make_figure):
        render = partial(render_call, self._arguments)
        rate = pgbench.measure_call_rate(self._database, render, self._argument_names)
        yield make_figure(rate, unit="/s", note=f"{pgbench.CLIENT_COUNT} clients")

    def _create_algorithm(self, extra_options):
        return self._case.algorithm(**self._options, **extra_options)

    def _time_training(self, extra_options):
        """Time the training of a new model in seconds. Retraining would reuse stored results."""
        db = self._database.db
        is_served = (
            extra_options == self._case.no_evaluation_options and MODEL not in db.model_names()
        )
        name = MODEL if is_served else next(self._model_names)
        elapsed = self._call_with_cached_failure(
            str(extra_options),
            training.time_training,
            db,
            name,
            self._create_algorithm(extra_options),
        )
        if not is_served:
            db.drop(name)
        return elapsed

    def _measure_training_in_subprocess(self, make_figure):
        """Train sqlml and each peer in a subprocess, and yield training time and peak memory."""
        extra_options, peers = self._case.no_evaluation_options, {}
        names = iter([MODEL, *(next(self._model_names) for _ in range(self._repeats))])
        train = partial(
            self._call_with_cached_failure,
            str(extra_options),
            processes.run_function,
            training.connect_and_time_training,
        )
        ours = self._run_in_subprocess(
            lambda address: train(address, next(names), self._create_algorithm(extra_options))
        )
        for peer in self._create_peers():
            fit = partial(processes.run_function, scripts.train_and_save_peer)
            result = self._run_in_subprocess(lambda address: fit(address, peer, self._peer_file))  # noqa: B023
            peers[scripts.load_peer(self._peer_file)] = result
        self._peer_fit_seconds = {peer: float(result.last_line) for peer, result in peers.items()}
        yield self._compare_with_peer_fit(make_figure, float(ours.last_line))
        yield self._build_memory_measurement(ours, peers[self._fastest_peer])

    def _call_with_cached_failure(self, key, function, *arguments):
        """Call `function`, or immediately raise the error of an earlier call with this `key`."""
        if key in self._failures:
            raise self._failures[key]
        try:
            return function(*arguments)
        except Exception as error:
            self._failures[key] = error
            raise

    def _get_or_train_model(self):
        with suppress(sqlml.Error):
            return self._database.db.model(MODEL)
        self._time_training(self._case.no_evaluation_options)
        return self._database.db.model(MODEL)

    def _create_peers(self):
        return self._case.create_peers(self._tables, self._create_algorithm({}))

    @cached_property
    def _peer_fit_seconds(self):
        """The elapsed seconds of each peer's export and fit."""
        fit = partial(
            self._call_with_cached_failure,
            "peer",
            scripts.measure_fit_seconds,
            self._database.exporter,
        )
        self._database.warm_cache("train")
        return {
            peer: measure_min_seconds(self._repeats, partial(fit, peer))
            for peer in self._create_peers()
        }

    @property
    def _fastest_peer(self):
        return min(self._peer_fit_seconds, key=self._peer_fit_seconds.get)

    def _compare_with_peer_fit(self, make_figure, ours):
        times = self._peer_fit_seconds
        others = [
            f"{peer.name} {times[peer]:.3g} s" for peer in times if peer is not self._fastest_peer
        ]
        return make_figure(
            ours, times[self._fastest_peer], note="; ".join([self._fastest_peer.name, *others])
        )

    def _build_memory_measurement(self, ours, theirs):
        note = "the clients only" * self._database.is_postgres
        return Figure("peak memory", ours.megabytes, theirs.megabytes, "MB", note)

    @cached_property
    def _batch_seconds(self):
        return self._time_batch("unseen", "scored")

    @cached_property
    def _peer_batch_seconds(self):
        return self._time_peer_batch("unseen", "peer_scored")

    def _time_batch(self, source, into):
        model = self._get_or_train_model()
        self._database.warm_cache(source)
        return self._time_best_run(partial(model.predict_table, source, into, ["id"]), into)

    def _time_peer_batch(self, source, into):
        function = partial(
            scripts.predict_table, self._database.exporter, self._fastest_peer, source, into
        )
        self._database.warm_cache(source)
        return self._time_best_run(function, into)

    def _time_function(self, source):
        arguments = ", ".join(f'{source}."{name}"' for name in self._argument_names)
        select = f"SELECT id, sqlml.{MODEL}_predict({arguments}) AS prediction FROM {source}"
        create = f"CREATE TABLE by_function AS {select}"
        return self._time_single_run(partial(self._database.db.sql, create), "by_function")

    @cached_property
    def _arguments(self):
        return self._get_or_train_model().signature.arguments

    @property
    def _argument_names(self):
        return [argument.name for argument in self._arguments]

    def _list_single_call_inputs(self, columns):
        rows = self._tables.unseen.select(columns).slice(0, MAX_CALLS)
        return [list(row.values()) for row in rows.to_pylist()]

    @cached_property
    def _peer_call_milliseconds(self):
        peer = self._fastest_peer.prepare_single_calls()
        return measure_call_milliseconds(
            peer.predict_row, self._list_single_call_inputs(self._tables.input_names)
        )

    def _time_single_run(self, function, output_table=None):
        if output_table:
            self._database.drop_table(output_table)
        return measure_seconds(function)

    def _time_best_run(self, function, output_table=None):
        return measure_min_seconds(
            self._repeats, partial(self._time_single_run, function, output_table)
        )

    def _run_in_subprocess(self, run):
        """Call `run` with the connection string once per repeat, and return the fastest run."""

        def run_single_repeat():
            self._database.drop_table("by_process")
            self._database.disconnect()
            return run(self._database.address)

        return processes.select_fastest_run(self._repeats, run_single_repeat)
