"""The splits, patch counts and task files of hpatches/hpatches-benchmark at `config.BENCHMARK_COMMIT`."""

import hashlib
from collections.abc import Iterable

from hpdask.protocol import Split

# fmt: off
#: The number of patches in each sequence: exact for EXACT_COUNT_SEQUENCES, and a lower bound for the others.
PATCH_COUNTS = {
    "i_ajuntament": 853, "i_autannes": 1091, "i_bologna": 345, "i_books": 474, "i_boutique": 1025,
    "i_bridger": 1983, "i_brooklyn": 1998, "i_castle": 613, "i_chestnuts": 901, "i_contruction": 1994,
    "i_crownday": 1857, "i_crownnight": 1962, "i_dc": 1983, "i_dome": 1706, "i_duda": 815,
    "i_fenis": 547, "i_fog": 726, "i_fruits": 636, "i_gonnenberg": 552, "i_greenhouse": 880,
    "i_greentea": 1060, "i_indiana": 1997, "i_kions": 710, "i_ktirio": 528, "i_kurhaus": 1995,
    "i_leuven": 596, "i_lionday": 714, "i_lionnight": 471, "i_londonbridge": 1771, "i_melon": 555,
    "i_miniature": 881, "i_nescafe": 851, "i_nijmegen": 1999, "i_nuts": 784, "i_objects": 2000,
    "i_parking": 487, "i_partyfood": 723, "i_pencils": 1994, "i_pinard": 506, "i_pool": 767,
    "i_porta": 409, "i_resort": 1682, "i_salon": 1102, "i_santuario": 1710, "i_school": 515,
    "i_ski": 623, "i_smurf": 1386, "i_steps": 815, "i_table": 2000, "i_tools": 1002, "i_toy": 785,
    "i_troulos": 298, "i_veggies": 1194, "i_village": 675, "i_whitebuilding": 1950, "i_yellowtent": 869,
    "i_zion": 2000, "v_abstract": 1891, "v_adam": 764, "v_apprentices": 1993, "v_artisans": 1999,
    "v_astronautis": 1954, "v_azzola": 2000, "v_bark": 1173, "v_bees": 1991, "v_beyus": 1538,
    "v_bip": 1322, "v_bird": 1272, "v_birdwoman": 2000, "v_blueprint": 1997, "v_boat": 1523,
    "v_bricks": 2000, "v_busstop": 2000, "v_calder": 1924, "v_cartooncity": 1620, "v_charing": 528,
    "v_churchill": 1241, "v_circus": 1907, "v_coffeehouse": 1998, "v_colors": 258, "v_courses": 1506,
    "v_dirtywall": 2000, "v_dogman": 590, "v_eastsouth": 1646, "v_feast": 2000, "v_fest": 1810,
    "v_gardens": 1963, "v_grace": 1599, "v_graffiti": 1123, "v_home": 1597, "v_laptop": 790,
    "v_london": 1999, "v_machines": 1967, "v_man": 1657, "v_maskedman": 1072, "v_pomegranate": 1995,
    "v_posters": 1999, "v_samples": 1995, "v_soldiers": 1530, "v_strand": 1816, "v_sunseason": 1997,
    "v_tabletop": 2000, "v_talent": 1997, "v_tempera": 1407, "v_there": 944, "v_underground": 1592,
    "v_vitro": 1464, "v_wall": 1777, "v_wapping": 2000, "v_war": 1991, "v_weapons": 1466,
    "v_woman": 1049, "v_wormhole": 1097, "v_wounded": 927, "v_yard": 1617, "v_yuri": 713,
}

_TEST_SEQUENCES = {
    "a": (
        "i_ajuntament", "i_resort", "i_table", "i_troulos", "i_bologna", "i_lionnight", "i_porta",
        "i_zion", "i_brooklyn", "i_fruits", "i_books", "i_bridger", "i_whitebuilding", "i_kurhaus",
        "i_salon", "i_autannes", "i_tools", "i_santuario", "i_fog", "i_nijmegen", "v_courses",
        "v_coffeehouse", "v_abstract", "v_feast", "v_woman", "v_talent", "v_tabletop", "v_bees",
        "v_strand", "v_fest", "v_yard", "v_underground", "v_azzola", "v_eastsouth", "v_yuri",
        "v_soldiers", "v_man", "v_pomegranate", "v_birdwoman", "v_busstop",
    ),
    "b": (
        "i_fruits", "i_melon", "i_castle", "i_resort", "i_chestnuts", "i_kions", "i_kurhaus",
        "i_autannes", "i_duda", "i_partyfood", "i_ski", "i_dome", "i_greenhouse", "i_pencils",
        "i_porta", "i_lionday", "i_school", "i_bridger", "i_village", "i_fog", "v_astronautis", "v_bip",
        "v_charing", "v_woman", "v_feast", "v_yard", "v_churchill", "v_graffiti", "v_london",
        "v_sunseason", "v_posters", "v_bees", "v_apprentices", "v_birdwoman", "v_colors", "v_laptop",
        "v_there", "v_adam", "v_underground", "v_war",
    ),
    "c": (
        "i_ski", "i_table", "i_troulos", "i_melon", "i_tools", "i_kions", "i_londonbridge",
        "i_nijmegen", "i_boutique", "i_parking", "i_steps", "i_fog", "i_leuven", "i_dc", "i_partyfood",
        "i_pool", "i_castle", "i_bologna", "i_smurf", "i_crownnight", "v_azzola", "v_tempera",
        "v_machines", "v_coffeehouse", "v_graffiti", "v_artisans", "v_maskedman", "v_talent", "v_bees",
        "v_dirtywall", "v_blueprint", "v_war", "v_adam", "v_pomegranate", "v_busstop", "v_weapons",
        "v_gardens", "v_feast", "v_man", "v_wounded",
    ),
    "illum": (
        "i_crownnight", "i_table", "i_objects", "i_nescafe", "i_nijmegen", "i_whitebuilding", "i_porta",
        "i_santuario", "i_dc", "i_castle", "i_steps", "i_contruction", "i_melon", "i_yellowtent",
        "i_miniature", "i_troulos", "i_veggies", "i_zion", "i_gonnenberg", "i_autannes", "i_boutique",
        "i_fruits", "i_pool", "i_fog", "i_fenis", "i_village", "i_ajuntament", "i_partyfood",
        "i_kurhaus", "i_school", "i_chestnuts", "i_smurf", "i_indiana", "i_pinard", "i_lionnight",
        "i_kions", "i_ski", "i_greenhouse", "i_ktirio", "i_tools", "i_toy", "i_bridger", "i_lionday",
        "i_brooklyn", "i_crownday", "i_londonbridge", "i_greentea", "i_leuven", "i_nuts", "i_resort",
        "i_bologna", "i_duda", "i_dome", "i_pencils", "i_books", "i_parking", "i_salon",
    ),
    "view": (
        "v_circus", "v_charing", "v_colors", "v_astronautis", "v_maskedman", "v_talent", "v_london",
        "v_underground", "v_coffeehouse", "v_calder", "v_grace", "v_yard", "v_dogman", "v_laptop",
        "v_eastsouth", "v_boat", "v_strand", "v_busstop", "v_artisans", "v_machines", "v_soldiers",
        "v_home", "v_wapping", "v_wounded", "v_weapons", "v_adam", "v_there", "v_vitro",
        "v_cartooncity", "v_abstract", "v_dirtywall", "v_beyus", "v_apprentices", "v_sunseason",
        "v_wall", "v_war", "v_bricks", "v_fest", "v_churchill", "v_blueprint", "v_tempera", "v_samples",
        "v_man", "v_bees", "v_pomegranate", "v_bip", "v_feast", "v_azzola", "v_woman", "v_yuri",
        "v_posters", "v_bird", "v_graffiti", "v_bark", "v_wormhole", "v_tabletop", "v_courses",
        "v_birdwoman", "v_gardens",
    ),
}
# fmt: on
_TEST_SEQUENCES["full"] = _TEST_SEQUENCES["illum"] + _TEST_SEQUENCES["view"]

EXACT_COUNT_SEQUENCES = frozenset(_TEST_SEQUENCES["a"])


def _make_split(name: str) -> Split:
    """Return an official split. Only `a`, `b` and `c` have train sequences: all those that they do not test."""
    test = _TEST_SEQUENCES[name]
    if name not in ("a", "b", "c"):
        return Split(name, test)
    return Split(name, test, train=tuple(sequence for sequence in PATCH_COUNTS if sequence not in test))


SPLITS = {name: _make_split(name) for name in _TEST_SEQUENCES}

#: The Git blob id of each task file.
BLOB_IDS = {
    "retr_distractors_split-a.csv": "40f2ec9c67b3d6f399e713402bf839b2a776c0a1",
    "retr_distractors_split-b.csv": "ed6ad6f6c254c73054338bbf5a4939644c00bd81",
    "retr_distractors_split-c.csv": "d086630881b1000506ca78a46f80d98d40d46dc8",
    "retr_distractors_split-full.csv": "905a803f7dfdbf545be669af73dcebe346941634",
    "retr_distractors_split-illum.csv": "da0c29a0c4da23f7e13730f925e6070830c0f09b",
    "retr_distractors_split-view.csv": "28fe3f0bc3659607a39f9307bb1f9c4b8bc8e7c6",
    "retr_queries_split-a.csv": "02c1941eeb64229e0a9c6fd1eee13d9ab6dcee32",
    "retr_queries_split-b.csv": "775f732d2f99e5e54828c115dc2b365ed8e5fa3c",
    "retr_queries_split-c.csv": "d7d84f0b48b7de75b1ad0203149b554c4db848ec",
    "retr_queries_split-full.csv": "c6611e510e4c8a56d75acbb4289fc12316f48a50",
    "retr_queries_split-illum.csv": "4c10749b345d11a7522d007b4877fe383485e087",
    "retr_queries_split-view.csv": "1c9176ddb060d9f46601c1dc5b22b098ced9dcba",
    "verif_neg_inter_split-a.csv": "eeb6f9e5667c80fe3bf70fd1c1ad420c59464272",
    "verif_neg_inter_split-b.csv": "3fe33fbb285d20ed7f1a8fe9b04539581ebe9546",
    "verif_neg_inter_split-c.csv": "64dfc23f5667ed04a6a3de4d43d07603fff11cb5",
    "verif_neg_inter_split-full.csv": "0174187de6d9fc83e574cb83ea15e6c222c11311",
    "verif_neg_inter_split-illum.csv": "343931e59bb493b18bd15ad229a7042cff12089e",
    "verif_neg_inter_split-view.csv": "e8631fb3b469dbd170e8e522aacdeb8e0d2db4ab",
    "verif_neg_intra_split-a.csv": "2e9b16b96c7c3442b9aad1fddbe5a5ef36c5eb9e",
    "verif_neg_intra_split-b.csv": "cbad706f99f2f3d677445b8a798c1fed281c1484",
    "verif_neg_intra_split-c.csv": "dc9610013502887d8d4528e0d335494e78820d72",
    "verif_neg_intra_split-full.csv": "fa411d6b7b65de01ba9e6aca0cc138d62785e4b5",
    "verif_neg_intra_split-illum.csv": "31fa250008759fd99aae1949b184b7cd2d4ed61e",
    "verif_neg_intra_split-view.csv": "aaa1574f767cb3dfd09e865488ea0f07cfa6a031",
    "verif_pos_split-a.csv": "cdea234c2f368e8d499974b2d57c90786edf03ea",
    "verif_pos_split-b.csv": "74da405294ed952673995b0eddb8699139d18db8",
    "verif_pos_split-c.csv": "ed99830075a1cbb003fdf3fcb613125348e7b608",
    "verif_pos_split-full.csv": "8d2e3c91f0a715fd5eb9e9562d4f153210c4c53b",
    "verif_pos_split-illum.csv": "f4c76eca69fcbdbaa036648cd0a817a84c70061b",
    "verif_pos_split-view.csv": "3758e751ef0f1a60428c422055a527c59cb3882f",
}


def is_train_edited(split_name: str, train: Iterable[str]) -> bool:
    """Return True if `train` differs from the official split's train sequences. An omitted list is not an edit."""
    return set(train) not in (set(), set(SPLITS[split_name].train))


def is_official_file(name: str, data: bytes) -> bool:
    """Return True if `data` has the Git blob id of the official task file `name`, with LF or CRLF line endings."""
    if b"\r" in data:  # this search is much faster than a replace() that finds nothing
        data = data.replace(b"\r\n", b"\n")
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest() == BLOB_IDS.get(name)
