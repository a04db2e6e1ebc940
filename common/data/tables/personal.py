"""Finding the columns and cells that may identify someone, and the columns that need the farm's approval."""

import re
import unicodedata

import numpy as np

from ...class_names import plain_words
from .column import Column
from .schema import LONGEST_LEVEL

_IDENTIFYING = set(
    plain_words("""
    id ids uuid guid iban passport unnamed phone telephone tel mobile whatsapp email mail address postcode zip
    telefon telefono telefone telefoon cellulare simu correo courriel adres adresse endereco indirizzo anwani
    ssn dni nif cpf
    """)
)
_PARTIES = set(
    plain_words("""
    farmer farm owner grower operator worker employee person contact customer buyer manager agent enumerator
    propietario agricultor productor besitzer landwirt mkulima
    """)
)
_NUMBERING = set(plain_words("no nr num number numero nummer code"))
_PERSONAL = _PARTIES | set(
    plain_words("""
    name names surname firstname lastname fullname by note notes comment comments remark remarks description
    observations nom nombre nome naam jina notas bemerkung
    """)
)
_OF_THINGS = set(
    plain_words("variety cultivar crop product fertiliser fertilizer treatment soil disease pest type system")
)
MOST_WORDS = 4
FEW_VALUES = 20


def _any_of(patterns: str) -> re.Pattern[str]:
    """Compile patterns, which spaces part, into one that finds any of them as whole words."""
    return re.compile(rf"\b({'|'.join(patterns.split())})\b")


# In English, French, Spanish, Portuguese, Italian, German, Dutch and Swahili. `\w*` lets a word end a compound.
_PLACE = _any_of(r"""
    \w*latitude \w*longitude lat lon lng latlon latlong gps gnss utm wkt geohash geolocation geopoint
    coords? coordinates? [xy]coord easting northing village street
    coordonnees? latitud coordenadas? aldea aldeia latitudine longitudine villaggio
    \w*koordinaten? breitengrad langengrad rechtswert hochwert dorf coordinaten breedtegraad lengtegraad dorp
    latitudo longitudo kijiji
""")
_MONEY = _any_of(r"""
    \w*incomes? \w*revenues? earnings profits? profitability prices? unitprice costs? expenses? expenditures? spending
    wages? salary salaries pay paid payments? debts? loans? mortgage rent subsidy subsidies savings tax taxes insurance
    sales money wealth assets gross.margin net.margin net.returns? usd eur euros? gbp dollars? kes ksh tzs ugx
    revenus? prix couts? depenses? salaires? dettes? emprunts? loyer fermage subventions? benefices? ventes
    ingresos? precios? cost[eo]s? gastos? salarios? sueldos? jornal deudas? prestamos? renta subsidios? ventas
    renda receitas? precos? custos? despesas? dividas? emprestimos? lucros? vendas
    reddit[oi] ricav[oi] prezz[oi] costi spes[ae] stipendi?o debit[oi] prestit[oi] affitto profitt[oi]
    \w*einkommen \w*preise? \w*kosten \w*lohne? \w*erlose? \w*schulden umsatz gewinn darlehen kredit pacht
    deckungsbeitrag \w*inkomen inkomsten \w*prijs prijzen loon salaris schuld lening winst omzet subsidie
    mapato kipato bei.ya gharama mshahara mishahara ujira deni madeni mkopo mikopo faida
""")
_PEOPLE = _any_of(r"""
    birthday birthdate dob education schooling literacy ethnicity ethnic religion caste tribe marital married
    nationality disability households? hh.?size family.size children dependants dependents
    menage enfants ethnie hogar hijos educacion escolaridad etnia filhos escolaridade figli istruzione
    haushalt kinder bildung huishouden kinderen opleiding kaya watoto elimu dini kabila
""")
_OF_ANY_LIVING_THING = _any_of(r"""
    age sex gender birth.(date|year) of.birth sexe naissance edad sexo nacimiento idade nascimento sesso nascita
    alter geschlecht geburtsdatum leeftijd geslacht geboortedatum umri jinsia
""")
_NOT_PEOPLE = _any_of(r"""
    plants? crops? trees? stands? seeds? seedlings? leaf leaves vines? orchards? plantations? ratoon sward pasture
    fruits? roots? soil animals? cows? calf cattle herd flock pigs? sheep goats? birds? hens? insects? larvae?
    harvest flowering transplanting days? weeks? months?
    plantes? arbres? culture vigne verger jours plantas? arbol arboles cultivo plantacion dias arvores? cultura
    piant[ae] alber[oi] giorni pflanzen? baume? bestand bestandes tiere? tage boom bomen gewas dagen
    mmea mimea mti miti zao mazao miche siku
""")
_ALONE = re.compile(r"(long|longitud|geometry)( (deg|degrees|dd|[ew]))?")
"""Words that locate a farm alone, and mean a length or a layout in company."""


def _words_of(heading: str) -> list[str]:
    """Return a heading's words, also where capitals, digits or signs part them, as in `netIncome2024`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return re.findall(r"[^\W\d]+", " ".join(plain_words(spaced)))


def why_sensitive(heading: str) -> str | None:
    """Return why a column needs the farm's own approval, as a clause for a message, or None if it does not."""
    words = _words_of(heading)
    text = " ".join(words)
    if _PLACE.search(text) or _ALONE.fullmatch(text):
        return "it seems to locate the farm"
    has_currency = any(unicodedata.category(sign) == "Sc" for sign in heading)
    if _MONEY.search(text) or has_currency or text in ("bei", "credit"):
        return "it seems to concern money"
    may_be_people = not _NOT_PEOPLE.search(text) or _PARTIES.intersection(words) - {"farm"}
    if _PEOPLE.search(text) or (may_be_people and _OF_ANY_LIVING_THING.search(text)):
        return "it seems to concern people"
    return None


def why_withheld(column: Column) -> str | None:
    """Return why a column is never used, whatever the farm approves, as a clause for a message, or else None."""
    words = set(_words_of(column.heading))
    numbers_parties = column.kind == "number" and words & _PARTIES and words <= _PARTIES | _NUMBERING
    if words & _IDENTIFYING or numbers_parties:
        return "it seems to hold identifiers"
    if column.kind != "category":
        return None
    if words & _PERSONAL and not (words & _OF_THINGS and words & _PERSONAL <= {"name", "farm"}):
        return "it seems to hold names or remarks"
    names, codes = column.levels
    if len(names) > max(FEW_VALUES, len(codes) / 2) and np.bincount(codes).max() < 2:
        return "no two of its cells are alike"
    return None


def may_leave(level: str) -> bool:
    """Return whether a category's name may leave the farm. A sentence, an email address or a phone number may not."""
    is_short = len(level.encode(errors="replace")) <= LONGEST_LEVEL and len(level.split()) <= MOST_WORDS
    return bool(level) and is_short and "@" not in level and sum(map(str.isdigit, level)) < 9 and level.isprintable()
