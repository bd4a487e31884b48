"""The names that columns usually have, whatever wrote the file."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

from multifr.importing.options import Kind

Tiers = Sequence[set[str]]
"""Names from the likeliest to the least likely."""

BARE_WORD_TIER = 3

# As in RecBole's "user_id:token".
_TYPE_SUFFIX = re.compile(r":\s*(token|float|string|text|int|integer|long|double|timestamp|date)\d*(_seq)?\s*$", re.I)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without case, accents, spaces, punctuation and type."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", _TYPE_SUFFIX.sub("", name[:200])).casefold())


def bare(name: str) -> str:
    """Also without a unit, as in "Date (UTC)", and without the object in which trackers wrap an event's fields."""
    return plain(re.sub(r"^((event_)?properties|ecommerce)\.|\s*[(\[].*[)\]]$", "", name[:200]))


def _names(nouns: str, *suffixes: str) -> set[str]:
    return {noun + suffix for noun in nouns.split() for suffix in suffixes or ("",)}


def _id_tiers(side: str, nouns: str, codes: str, last_resort: set[str], alone: bool) -> Tiers:
    ids = _names(nouns, "id", "uuid") | {f"id{noun}" for noun in nouns.split()} | ({"id"} if alone else set())
    numbers = _names(nouns, "number", "no", "nr", "nummer", "code", "key", "ref") | _names(codes)
    # In some shops' order lines, item_id numbers the line and user_id the clerk, so neither outranks these.
    return (
        _names(f"{side} {'customer' if side == 'user' else 'product'}", "id"),
        ids,
        numbers,
        _names(nouns),
        last_resort,
    )


_USER = "user customer client member buyer shopper visitor account reader listener reviewer kunde kunden cliente"
_ITEM = "item product article movie film book track song artist place restaurant business content video game course"
_ITEM += " listing artikel produkt produit producto"
_ITEM_CODES = "sellersku sku productsku itemsku lineitemsku variantsku stockcode asin isbn ean gtin upc"
_USER_NAMES = _names(_USER, "email", "name", "username") | {"email", "emailaddress"}
_TITLES = _names(_ITEM, "title", "name") | {"lineitemname"}
_EVENTS = "event order purchase transaction invoice rating review interaction sale"
_ORDERS = "order invoice transaction basket receipt purchase bestell rechnungs commande pedido"
_ACTS = "event action interaction behavior behaviour feedback"
_UNDOINGS = "cancelled canceled refunded voided returned"

_RATINGS = _names("rating ratings stars starrating score userrating reviewrating reviewscore overall bewertung")
_QUANTITIES = _names("quantity qty units lineitemquantity orderquantity quantityordered menge anzahl quantite cantidad")
_QUANTITIES |= _names("qtyordered quantitypurchased productquantity itemquantity")
COUNTS = _QUANTITIES | _names("plays playcount count")
_TIMES: Tiers = (
    {"timestamp"},
    _names(_EVENTS, "timestamp", "datetime")
    | _names("datetime ts unixtime unixreviewtime epoch timestampms timestamputc zeitstempel")
    | _names("occurred ordered purchased rated viewed clicked", "at", "on"),
    _names(_EVENTS, "date") | _names("bestelldatum kaufdatum"),
    _names("date datum fecha"),
    _names(_EVENTS, "time") | _names("createdat created createdon datecreated"),
    _names("time day when"),
)
OTHER_DATES = re.compile(
    "birth|dob|sign|regist|join|since|first|last|release|publi|launch|ship|deliver|due|expir|updat|modif|export"
)

# Any text in such a column is a type. A mere "type" or "event name" may be a product's, or a concert's.
EVENT_TYPES = _names(_ACTS, "type")
_PRICES = _names("price unitprice itemprice lineitemprice productprice priceperunit preis einzelpreis")
_PRICES |= _names("prix prixunitaire precio preciounitario prezzo preco")
_REVENUES = _names("linetotal lineitemtotal rowtotal itemtotal itemrevenue lineamount linerevenue")
_TOTALS = _names("total amount totalprice totalamount sales salesamount betrag umsatz")

# These roles take every column that bears one of their names.
EVERY = {
    "event": _names(f"{_ACTS} transaction order", "", "type", "name") - _names("order ordername transaction feedback")
    | {"type"},
    "status": _names(f"{_ACTS} transaction order financial payment item", "status")
    | _names("status statut estado stato bestellstatus zahlungsstatus"),
    "returned": _names("returned return isreturn refund isrefund"),
    "undone": _names(f"{_UNDOINGS} cancel cancellation refund return", "at", "on", "date")
    | _names("return refund returnrefund", "status")
    | {prefix + word for prefix in ("", "is", "date") for word in _UNDOINGS.split()} - {"returned"},
    "reason": _names(f"{_UNDOINGS} cancel cancellation refund return", "reason"),
    "units undone": _names("qty quantity", *_UNDOINGS.split()) | _names(_UNDOINGS, "qty", "quantity"),
    "sign": _QUANTITIES | _PRICES | _REVENUES | _names("revenue total amount betrag"),
}

_SWITCHES = "active enabled visible sellable saleable forsale"
_OPPOSITES = "inactive disabled hidden discontinued archived deleted"
# How a column bears on availability.
BEARINGS = {
    "available": _names("available isavailable verfugbar lieferbar"),
    "offered": _names(_SWITCHES) | _names("is", *_SWITCHES.split(), "published") | {"aktiv", "published"},
    "withdrawn": _names(_OPPOSITES) | _names("is", *_OPPOSITES.split()),
    "status": _names("status productstatus itemstatus poststatus statut estado")
    | _names("visibility catalogvisibility productvisibility"),
    "in stock": _names("instock isinstock stockstatus inventorystatus availability verfugbarkeit"),
    "sold out": {prefix + word for prefix in ("", "is") for word in ("unavailable", "soldout", "outofstock")},
    "backorders": _names("backorders backordersallowed allowbackorders inventorypolicy variantinventorypolicy"),
    "tracker": _names("inventorytracker variantinventorytracker trackinventory managestock"),
    "count": _names("stock inventory variantinventory", "", "quantity", "qty", "level", "count", "available")
    | _names("quantity qty units", "instock", "available", "onhand")
    | _names("availablequantity availableqty onhand bestand lagerbestand quantity qty currentstock currentstocklevel"),
}

LISTS = _names("tags categories genres keywords collections labels topics colors colours")


ZONES = re.compile(r".*(timezone(name|offset)?|zeitzone|fuseauhoraire|zonahoraria)|tz|(utc|gmt|tz)offset")
BUYERS = re.compile("email|customer|client|buyer|shopper|kunde|visitor|session|reviewer|listener")
CHARGES = re.compile(r"shipping|freight|postage|tax|vat$|versand")
PERSONAL = _names("email emailaddress firstname lastname surname fullname birthday birthdate dateofbirth vorname")
PERSONAL |= _names("birthyear dob lastlogin") | _names("signup signedup registered registration", "", "at", "date")

SESSIONS: Tiers = (
    {"sessionid"},
    _names("session visit", "", "id", "key", "number", "no"),
    _names("anonymousid guestid cookieid userpseudoid"),
)


@cache
def essential_names(kind: Kind) -> dict[str, Tiers]:
    """By role. Two columns of one tier are refused, since the wrong one would spoil the import."""
    user = _id_tiers("user", _USER, "uid distinctid", _USER_NAMES, alone=kind == "users")
    item = _id_tiers("item", _ITEM, _ITEM_CODES, _TITLES, alone=kind == "items")
    if kind == "users":
        return {"user": user}
    if kind == "items":
        return {"item": item, "title": ({"title"}, _TITLES, _names("name titel bezeichnung"))}
    return {
        "user": user,
        "item": item,
        "value": ({"rating"}, _RATINGS, {"value"}, _QUANTITIES, _names("plays playcount count"), {"eventvalue"}),
        "time": _TIMES,
        "time of day": (_names("time uhrzeit") | _names(_EVENTS, "time"),),
        "positive": (_names("positive liked ispositive isliked"),),
        "clicked": (_names("clicked click isclicked isclick"),),
        "event id": ({"eventid"},),
        "request id": ({"requestid"},),
    }


@cache
def optional_names(kind: Kind) -> dict[str, Tiers]:
    """By role. The first tier is the API's name for the field, and of two columns in one tier the first is taken."""
    if kind == "interactions":
        return {
            "order": (
                {"orderid"},
                _names(_ORDERS, "id"),
                _names(_ORDERS, "number", "no", "nr", "nummer")
                | _names("invoice orderref ncommande nocommande numerodecommande commande pedido bestellung"),
            ),
            "session": SESSIONS,
            "revenue": ({"revenue"}, _REVENUES),
            "total": (set(), _TOTALS, _names("ordertotal grandtotal ordervalue")),
            "price": (set(), _PRICES),
        }
    if kind == "items":
        return {
            "description": (
                {"description"},
                _names("item product long", "description") | _names("body bodyhtml beschreibung"),
                _names("shortdescription summary overview synopsis"),
            ),
            "created": (
                {"createdat"},
                _names("created added listed creation", "at", "on", "date", "timestamp")
                | _names("created datecreated dateadded opendate productcreationdate"),
            ),
            "vector": ({"vector"}, _names("embedding embeddings")),
            "url": ({"url"}, _names("product item", "url", "link") | _names("link permalink")),
            "image": (
                {"image"},
                _names("image productimage variantimage picture photo", "url", "link", "src"),
                _names("images picture photo thumbnail"),
            ),
            "price": (set(), {"price"}, _names("regularprice pricegross grossprice"), _PRICES),
            "sale price": (set(), _names("sale special discounted offer", "price")),
            "sale start": (
                set(),
                _names("specialpricefromdate specialfromdate datesalepricestarts"),
            ),
            "sale period": (set(), {"salepriceeffectivedate"}),
            "sale end": (set(), _names("specialpricetodate specialtodate datesalepriceends")),
        }
    return {}


def is_rating(name: str) -> bool:
    return bare(name) in _RATINGS or bool(re.search(r"(?<!ope)rating|stars", plain(name)))


def is_quantity(name: str) -> bool:
    return bare(name) in _QUANTITIES
