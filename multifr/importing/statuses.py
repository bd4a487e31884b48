"""The words in which shops say what became of an order, and whether an item is on sale. Any other is refused."""

import re

from multifr.data.event_types import MEANINGS, PURCHASE, RETURN, stored_type
from multifr.importing.names import plain


def _verdicts(yes: str, no: str) -> dict[str, bool]:
    negated = [negation + word for negation in ("not", "nicht") for word in yes.split()]
    return dict.fromkeys([*negated, *no.split()], False) | dict.fromkeys(yes.split(), True)


_STANDING = """
    paid unpaid complete completed done finished closed confirmed accepted approved authorized authorised captured
    settled success successful succeeded ok valid active new open created placed received pending processing processed
    inprogress inprocess onhold hold holded invoiced packed picked ready dispatched shipped unshipped sent intransit
    outfordelivery delivered collected pickedup fulfilled unfulfilled partial backordered preordered sold normal
    paymentreview paymentaccepted processinginprogress readytoship readyforpickup toship toreceive
    bezahlt offen abgeschlossen versendet versandt geliefert zugestellt inbearbeitung bestatigt
    livre livree expedie expediee paye payee termine terminee valide validee encours enattente paiementaccepte
    komplettabgeschlossen
    encoursdepreparation pagado pagada enviado enviada entregado entregada completado completada pendiente procesando
    pago entregue concluido aprovado pendente pagato spedito consegnato completato betaald verzonden afgerond"""
_FAILED = """
    failed declined denied rejected expired trash draft checkoutdraft incomplete abandoned fraud suspectedfraud
    fullyrefunded reversed chargedback canceledreversal paymenterror paymentfailed unavailable
    abgebrochen erstattet retourniert fehlgeschlagen annule annulee rembourse remboursee retourne retournee echoue
    echouee erreurdepaiement cancelado cancelada reembolsado reembolsada devuelto devuelta fallido devolvido estornado
    restocked storniertabgelehnt annullato rimborsato geannuleerd terugbetaald"""
_ORDERS = dict.fromkeys(_STANDING.split(), True) | dict.fromkeys(_FAILED.split(), False)
_UNDER_WAY = re.compile(
    r"(partially|partly|awaiting|pending)(?!cancel|refund$|return$).+|(partially)(refund|return|cancel).*|shipped(delivered|picked|outfor).*"
)

STOCK = _verdicts(
    "available instock lowstock limitedavailability backorder onbackorder preorder availablefororder unlimited "
    "verfugbar lieferbar auflager vorratig disponible enstock",
    "unavailable outofstock soldout sold notstocked ausverkauft epuise agotado",
)
OFFER = _verdicts(
    "active enabled publish published live visible public listed online onsale forsale catalog search catalogsearch "
    "both aktiv actif activo",
    "inactive disabled archived draft unpublished private hidden deleted deactivated pending unlisted delisted retired "
    "expired trash discontinued incomplete ended offline removed suspended blocked future notvisibleindividually "
    "inaktiv deaktiviert inactif inactivo",
)


def order_stands(status: str) -> bool | None:
    """None if the word is not known."""
    word = plain(status).removeprefix("wc")
    if word in _ORDERS or stored_type(word) in (PURCHASE, RETURN):
        return _ORDERS.get(word, MEANINGS.get(stored_type(word), MEANINGS[RETURN]).positive)
    return True if _UNDER_WAY.fullmatch(word) else None


def item_word(text: str) -> str:
    """schema.org's values are addresses, such as https://schema.org/InStock."""
    return plain(text.rpartition("schema.org/")[2])
