"""Which columns hold what, in the tables that researchers keep."""

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.reading.new_sites import read_observed
from gjamclust.data.traits import read_traits
from gjamclust.errors import InputError
from gjamclust.tables.reader import read_keyed
from tests.data.surveys import COUNTS, PLOTS, SITES, assert_cells, load, new_sites, records

ONE = SITES.join(COUNTS)
ASVS = COUNTS.set_axis(["ASV_1", "ASV_2", "ASV_3"], axis=1)


def darwin_core(counts):
    long = records(counts, ("eventID", "scientificName", "individualCount"), zeros=True)
    absent = long.individualCount == 0
    long = long.assign(individualCount=long.individualCount.mask(absent), year=2031, taxonID=long.index % 3)
    long["occurrenceStatus"] = np.where(absent, "ABSENT", "PRESENT")
    columns = ["taxonID", "individualCount", "occurrenceStatus", "eventID", "year", "scientificName"]
    return long[columns].rename(index="record{}".format).rename_axis("id")


def detections(counts):
    long = records(counts)
    return long.loc[long.index.repeat(long["count"].astype(int)), ["site", "species"]].sample(frac=1, random_state=1)


def mothur(counts):
    table = counts.rename_axis("Group").reset_index()
    table.insert(1, "numOtus", counts.shape[1])
    return table.set_axis(pd.Index(["0.03"] * len(table), name="label"))


def qiime(counts):
    table = counts.T.rename_axis("#OTU ID").assign(taxonomy="k__Ficta; p__Nova")
    return "# Constructed from biom file\n" + table.to_csv(sep="\t")


def releves(counts):
    table = counts.T.rename_axis("taxon").reset_index()
    table.insert(0, "layer", 1)
    return table.rename(index="code {}".format).rename_axis("code")


EBIRD = ("SAMPLING EVENT IDENTIFIER", "SCIENTIFIC NAME", "OBSERVATION COUNT")
LAYOUTS = {
    "wide": (lambda y: y.to_csv(), {}),
    "R's row names": (lambda y: y.rename_axis(None).to_csv(quoting=2), {}),
    "R's row numbers": (lambda y: y.rename_axis("locality").reset_index().to_csv(), {}),
    "Excel abroad": (lambda y: y.astype(float).to_csv(sep=";", decimal=",", lineterminator="\r\n"), {}),
    "labels last": (lambda y: y.assign(site=y.index).to_csv(index=False), {"label_column": "site"}),
    "remarks": (lambda y: y.assign(Remarks="wet, cold").to_csv(), {}),
    "one table": (lambda y: y.assign(soil="clay", elev=3).to_csv(), {"species_columns": "t*"}),
    "transposed": (lambda y: y.T.rename_axis("species").to_csv(), {}),
    "transposed without a heading": (lambda y: y.T.to_csv(), {}),
    "relevés": (lambda y: releves(y).to_csv(), {}),
    "mothur": (lambda y: mothur(y).to_csv(sep="\t"), {}),
    "QIIME 2": (qiime, {}),
    "records": (lambda y: records(y).to_csv(index=False), {}),
    "records, species first": (lambda y: records(y)[["species", "count", "site"]].to_csv(index=False), {}),
    "named records": (
        lambda y: records(y, ("a", "b", "c")).assign(n=1).iloc[:, ::-1].to_csv(),
        {"record_columns": ["a", "b", "c"]},
    ),
    "Darwin Core": (lambda y: darwin_core(y).to_csv(sep="\t"), {}),
    "eBird": (lambda y: records(y, EBIRD).assign(LOCALITY="Pond").rename_axis("GUID").to_csv(sep="\t"), {}),
    "detections": (lambda y: detections(y).to_csv(index=False), {"repeats": "sum"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("seed", "sites", "species"), [(1, 3, 2), (2, 5, 9), (3, 6, 6), (4, 230, 4), (5, 4, 230)])
def test_one_survey_in_every_layout_has_the_same_cells(save, layout, seed, sites, species):
    random = np.random.default_rng(seed)
    values = random.poisson(1.0, (sites, species))
    values[:, 0] += 1
    values[0] += 1
    labels = pd.Index([f"Forêt {number}" for number in random.permutation(sites)], name="site")
    counts = pd.DataFrame(values, labels, [f"t×{number}" for number in range(species)])
    depth = pd.DataFrame({"depth": random.normal(size=sites)}, labels)
    write, settings = LAYOUTS[layout]
    path = save(write(counts), encoding=["utf-8", "utf-16", "cp1252"][seed % 3])
    community = load(path, save(depth.iloc[::-1], "sites.csv"), "depth", **settings)
    assert_cells(community, counts)
    np.testing.assert_array_equal(community.design[:, 1], depth.depth[list(community.sites)])
    np.testing.assert_array_equal(read_observed(community, path, depth)[1], community.values)


@pytest.mark.parametrize("names", [ASVS.columns, ["ACGT" * 60, "TTGA" * 60, "GGCA" * 60]])
def test_rows_of_sequence_variants_are_species(save, names):
    counts = COUNTS.set_axis(names, axis=1).rename_axis(None)
    assert_cells(load(save(counts.T.assign(Genus="Ficta", Species="NA"), sep="\t")), counts)
    assert_cells(load(save(counts)), counts)


def test_the_standard_formats_need_no_sites_table(save):
    for text in (qiime(COUNTS), mothur(COUNTS).to_csv(), mothur(COUNTS).to_csv(index=False)):
        assert_cells(load(save(text)), COUNTS)
    assert_cells(load(save(darwin_core(COUNTS))), COUNTS)
    assert_cells(load(save(releves(COUNTS)), layout="transposed"), COUNTS)
    assert_cells(load(save(COUNTS.assign(site=PLOTS), index=False)), COUNTS)


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "1", "effort": "hours"},
        {"formula": "log(hours)"},
        {"formula": "1", "where": "hours > 10"},
        {"formula": "(1|hours)"},
        {"formula": "1", "site_groups": "HOURS"},
        {"formula": "1", "time": "hours"},
        {"formula": "1", "coordinates": "hours"},
    ],
)
def test_a_column_that_an_option_names_is_never_a_species(save, settings):
    path = save(COUNTS.assign(hours=[10, 20, 20, 30, 30, 40, 40, 10]))
    if "log" in settings["formula"]:
        with pytest.raises(InputError, match="the formula's 'hours', and so may have other.*--species-columns"):
            load(path, **settings)
    else:
        assert load(path, **settings).species == tuple(COUNTS)
    for sites in (path, None):
        assert load(path, sites, species_columns="*", **settings).species == tuple(COUNTS)
    with pytest.raises(InputError, match="'hours' is in --species-columns"):
        load(path, species_columns="Una prima,hours", **settings)


@pytest.mark.parametrize("spec", ["Una prima:Tria minor", "* *", list(COUNTS), "una prima,Dua*,Tria minor"])
def test_one_table_holds_the_sites_and_the_species(save, spec):
    path = save(ONE)
    for occurrences, sites in ((path, None), (path, path), (ONE, None), (ONE.reset_index(), None)):
        community = load(occurrences, sites, ".", species_columns=spec)
        assert_cells(community, COUNTS)
        assert community.terms == ("Intercept", "depth", "shade[open]", "hours")
    observed, values = read_observed(community, ONE.iloc[::-1, ::-1])
    np.testing.assert_array_equal(values[::-1], COUNTS)
    np.testing.assert_array_equal(observed.design[::-1], community.design)


def test_tables_without_labels_pair_in_order(save):
    y, x = save(COUNTS, "Y.csv", index=False), save(SITES, "X.csv", index=False)
    with pytest.raises(InputError, match="column 'Una prima'.*--label-column none"):
        load(y, x, "depth")
    community = load(y, x, "depth", label_column="none")
    assert_cells(community, COUNTS.set_axis(list("12345678")))
    assert community.design[:, 1].tolist() == SITES.depth.tolist()
    new = new_sites(community, x)
    np.testing.assert_array_equal(new.design, community.design)
    reordered = save(COUNTS.iloc[:, ::-1], "other.csv", index=False)
    np.testing.assert_array_equal(read_observed(community, reordered, x)[1], COUNTS)
    with pytest.raises(InputError, match="8 rows and .* has 7"):
        load(y, save(SITES[:7], "X.csv", index=False), "depth", label_column="none")


@pytest.mark.parametrize("rows", [4, 5, 6, 8])
def test_the_labels_do_not_depend_on_the_number_of_rows(save, rows):
    sites = pd.DataFrame({"name": list("abcdefgh"), "depth": SITES.depth.tolist()}, range(1, 9))[:rows]
    by_number, by_name = (COUNTS[:rows].set_axis(labels) for labels in (sites.index, sites.name.tolist()))
    for table in (sites, save(sites, "sites.csv")):
        assert load(by_number, table, "depth").reading.site_columns == ["name", "depth"]
        community = load(by_name.iloc[::-1], table, "depth")
        assert community.design[::-1, 1].tolist() == sites.depth.tolist()
        assert new_sites(community, table).labels == sites.name.tolist()


def test_numbered_sites_are_joined_by_their_column_and_not_by_row_numbers(save):
    order = [3, 1, 2, 8, 7, 4, 6, 5]
    counts = save(COUNTS.set_axis(pd.Index(range(1, 9), name="trap")))
    sites = save(pd.DataFrame({"trap": order, "depth": order}, range(1, 9)), "sites.csv")
    assert load(counts, sites, "depth").design[:, 1].tolist() == list(range(1, 9))


def test_the_label_column_serves_each_table_that_has_it_and_new_sites(save):
    sites = save(SITES.assign(key=PLOTS), "sites.csv", index=False)
    community = load(COUNTS, sites, "depth", label_column="KEY")
    assert community.design[:, 1].tolist() == SITES.depth.tolist()
    assert new_sites(community, sites).labels == list(PLOTS)


def test_qiime_metadata_declare_their_categories(save):
    rows = "".join(f"{plot}\t{depth}\t{1 + row % 2}\n" for row, (plot, depth) in enumerate(SITES.depth.items()))
    metadata = save(f"sample-id\tph\tzone\n#q2:types\tnumeric\tcategorical\n{rows}", "metadata.tsv")
    community = load(save(qiime(ASVS)), metadata, "ph + zone")
    assert (community.terms, community.reading.ignored_rows) == (("Intercept", "ph", "zone[2]"), 0)


def test_repeated_records():
    assert_cells(load(detections(COUNTS), response="presence"), COUNTS.clip(upper=1))
    visits = pd.concat([records(COUNTS), records(2 * COUNTS)])
    assert_cells(load(visits, binarize=True), COUNTS.clip(upper=1))
    assert_cells(load(visits, repeats="max"), 2 * COUNTS)
    assert_cells(load(visits, repeats="sum"), 3 * COUNTS)
    layers = pd.concat([COUNTS.T, 2 * COUNTS.T.iloc[::-1]]).rename_axis("taxon")
    assert_cells(load(layers, repeats="sum"), 3 * COUNTS)
    with pytest.raises(InputError, match="the value is -1"):
        load(pd.concat([records(COUNTS), records(-COUNTS.clip(upper=1))]), repeats="sum")


def test_a_cameras_blank_pictures_show_a_site_where_nothing_was_found(save):
    animals = records(COUNTS, ("deploymentID", "scientificName", "count")).assign(observationType="animal")
    others = pd.DataFrame({"deploymentID": ["P9", "P1"], "observationType": ["blank", "human"], "count": [None, 1]})
    table = pd.concat([animals, others], ignore_index=True).rename_axis("observationID")
    table.insert(0, "eventID", table.index)
    for text in (table.to_csv(), table.to_csv(na_rep="NA"), table.rename(columns=str.lower).to_csv()):
        assert_cells(load(save(text)), COUNTS.reindex([*PLOTS, "P9"], fill_value=0))


def test_an_animal_is_not_counted_for_its_event_and_for_each_picture(save):
    events = records(COUNTS, ("deploymentID", "scientificName", "count")).assign(observationLevel="event")
    assert_cells(load(save(pd.concat([events] * 2)), repeats="sum"), 2 * COUNTS)
    both = save(pd.concat([events, events.assign(observationLevel="media")]))
    assert_cells(load(both, repeats="max"), COUNTS)
    with pytest.raises(InputError, match="count an animal many times"):
        load(both, repeats="sum")


def test_na_is_a_species_of_records_without_values_only_on_request(save):
    counts = COUNTS.rename(columns={"Dua rara": "NA"})
    seen = save(detections(counts))
    assert_cells(load(seen, layout="long", repeats="sum"), counts)
    with pytest.raises(InputError, match="empty or NA.*--layout long"):
        load(seen, repeats="sum")


@pytest.mark.parametrize("heading", ["occurrencestatus", "occurrence_status", "Occurrence Status"])
@pytest.mark.parametrize("absent", ["absent", "Not detected", "0", "FALSE"])
def test_a_status_holds_however_it_is_written(save, heading, absent):
    table = darwin_core(COUNTS).replace("ABSENT", absent).rename(columns={"occurrenceStatus": heading})
    assert_cells(load(save(table)), COUNTS)
    presences = load(save(table), record_columns="eventID,scientificName", response="presence")
    assert_cells(presences, COUNTS.clip(upper=1))


def test_absent_records_stay_absences_when_the_columns_are_named():
    community = load(darwin_core(COUNTS), record_columns="eventID,scientificName", response="presence")
    assert_cells(community, COUNTS.clip(upper=1))


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (ONE, {}, "no species: 'shade'.*--species-columns"),
        (SITES[["hours"]].join(COUNTS), {"sites": SITES, "formula": "depth"}, "no species: 'hours'"),
        (COUNTS, {"sites": COUNTS, "formula": "1"}, "the same columns.*--species-columns"),
        (COUNTS.assign(plot=range(8)), {}, "no species: 'plot'.*--label-column"),
        ((COUNTS + np.arange(8)[:, None] / 9).set_index("Una prima"), {}, "'Una prima', holds numbers.*column none"),
        (SITES[["shade"]].join(COUNTS).assign(effort=3), {}, "FIRST:LAST .* are 'shade', 'Una prima', "),
        (COUNTS.assign(trap_nights=30), {}, "no species: 'trap_nights'.*--species-columns"),
        (COUNTS.assign(Year=2031, Latitude=45), {"binarize": True}, "no species: 'Year', 'Latitude'"),
        (COUNTS.assign(**{"Total count": 9, "Richness": 3}), {}, "no species: 'Total count', 'Richness'"),
        (COUNTS.assign(**{"Altitude (m)": 9}).T.rename_axis("taxon"), {}, "rows 'Altitude .m.' seem to describe"),
        (darwin_core(COUNTS).replace("ABSENT", "excluded"), {}, "'excluded'.*write present or absent"),
        (COUNTS.T, {}, "look like species. Pass --layout"),
        (releves(COUNTS), {}, "--record-columns.*--layout transposed"),
        (COUNTS.assign(depth=1).T, {"sites": SITES, "formula": "depth"}, "names the rows 'depth'"),
        (pd.concat([COUNTS.T] * 2).rename_axis("taxon"), {}, "repeated.*--repeats sum"),
        (records(COUNTS, ("site", "species", "year")), {}, "'year'.*--record-columns site,species,VALUE"),
        (records(COUNTS).assign(cover=1), {}, "one of 'count', 'cover'"),
        (darwin_core(COUNTS).drop(columns="eventID"), {}, "sites of the records.*--record-columns"),
        (detections(COUNTS), {}, "more than one record.*--repeats sum"),
        (records(COUNTS).replace("Dua rara", ""), {}, "the species is empty"),
        (records(COUNTS), {"record_columns": "site,specie"}, "Near-matches there: 'species'"),
        (records(COUNTS), {"record_columns": "site"}, "two or three columns"),
        (COUNTS, {"label_column": "sitte"}, "no table has such a column. Near-matches there: 'site'"),
        (COUNTS, {"species_columns": "Otu*"}, "no column matches"),
        (COUNTS, {"species_columns": "*", "layout": "long"}, "for a wide table"),
    ],
)
def test_doubt_is_a_question_that_names_the_option(save, table, settings, message):
    with pytest.raises(InputError, match=message):
        load(save(table), **settings)


def test_a_table_of_species_is_keyed_by_the_column_that_holds_them(save):
    traits = save("name,code,rank\nUna prima,UnaPri,2\nDua rara,DuaRar,1\nTria minor,,3\n")
    table = read_keyed(traits, "traits", ["DuaRar", "UnaPri"])
    assert (table.labels, table.columns) == (["UnaPri", "DuaRar"], ("name", "rank"))
    assert read_keyed(traits, "traits", ["1", "2"]).heading == "name"


def test_a_late_decimal_keeps_every_digit_and_the_rows_before_it(save):
    counts = pd.DataFrame({"a": np.arange(300.0) % 7, "b": np.arange(300) % 3}).rename(index="p{}".format)
    counts.iloc[-1, 0] = 0.1
    assert_cells(load(save(counts), response="abundance"), counts)


def test_frames_with_row_numbers_keep_them_beside_a_column_of_plots():
    plots = SITES.reset_index(drop=True).assign(plot=[1, 2] * 4).iloc[:, ::-1]
    for counts in (COUNTS.to_numpy(), COUNTS.reset_index(drop=True)):
        assert load(counts, plots, "depth").design[:, 1].tolist() == SITES.depth.tolist()
    community = load(COUNTS, SITES, "depth")
    for frame in (plots, plots.assign(site="P1")):
        assert new_sites(community, frame).labels == list("01234567")
    assert new_sites(community, SITES.set_index("hours", drop=False)).labels[0] == "10"


def test_labels_that_do_not_match_are_not_joined_to_row_numbers():
    counts = COUNTS.set_axis(pd.Index(range(8), name="trap"))
    with pytest.raises(InputError, match="no row for 8"):
        load(counts, pd.DataFrame({"id": range(100, 108), "depth": SITES.depth.tolist()}), "depth")


def test_a_stacked_frame_is_records():
    assert_cells(load(COUNTS.rename_axis(columns="species").stack()), COUNTS)


def test_traits_and_ranks_may_have_the_species_in_any_column(save):
    traits = pd.DataFrame({"code": ["u", "d", "t"], "name": COUNTS.columns, "height": [0.2, 1.4, 0.7]})
    path = save(traits.iloc[::-1], index=False)
    assert read_traits(path, COUNTS.columns).height.tolist() == [0.2, 1.4, 0.7]
    assert load(COUNTS, traits=path, trait_formula="height").traits.table.code.tolist() == ["u", "d", "t"]
    with pytest.raises(InputError, match="row 'Dua rara', column 'height': -999 .*no data"):
        load(COUNTS, traits=traits.replace(1.4, -999), trait_formula="height")

    ranks = pd.DataFrame({"family": ["Aceae", "Aceae", "Bceae"], "species": COUNTS.columns, "Notes": "seen"})
    assert load(COUNTS, taxonomy=save(ranks, index=False)).phylogeny.parents.tolist() == [3, 3, 4, 5, 5, 5]
    with pytest.raises(InputError, match="two spellings"):
        load(COUNTS, taxonomy=ranks.assign(family=["Aceae", "ACEAE", "Bceae"]))


@pytest.mark.parametrize("count", ["numOtus", "numASVs", "numPhylos"])
def test_mothurs_third_column_is_no_species(save, count):
    community = load(save(mothur(COUNTS).rename(columns={"numOtus": count}), sep="\t"), effort="sum")
    assert_cells(community, COUNTS)
    assert community.effort.tolist() == COUNTS.sum(axis=1).tolist()


def test_a_question_leaves_out_the_columns_that_options_name():
    with pytest.raises(InputError, match="no species: 'Year'. "):
        load(COUNTS.assign(Effort=3, Year=2031), effort="Effort")


@pytest.mark.parametrize("heading", ["sample-id", "#SampleID", "id"])
def test_qiime_metadata_may_have_comments_short_rows_and_terms_for_missing(save, heading):
    rows = [f"{plot}\t{depth}\t{1 + row % 2}" for row, (plot, depth) in enumerate(SITES.depth.items())]
    rows[2:4] = ["P3\tnot collected\t1\tlost", "# taken in the rain", "P4"]
    declared = ["#q2:missing\tINSDC:missing", "#q2:types\tnumeric\tcategorical"]
    metadata = save("\n".join(["# A study", f"{heading}\tph\tzone\tnote", *declared, *rows]), "metadata.tsv")
    community = load(save(qiime(ASVS)), metadata, "ph + zone", drop_incomplete_sites=True)
    assert (community.terms, community.reading.dropped_sites) == (("Intercept", "ph", "zone[2]"), ["P3", "P4"])


def test_a_short_row_of_counts_is_never_padded(save):
    with pytest.raises(InputError, match="line 9: .* has 3 cells"):
        load(save(COUNTS.rename_axis("sample-id").to_csv(sep="\t")[:-3]))
