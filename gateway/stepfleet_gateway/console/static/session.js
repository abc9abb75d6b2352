// The key, and whom it stands for.

const ITEM = "stepfleet-key";
const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];

const storedKey = () => sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM);

export const session = {
  // Held here, since other tabs change the storage, and a page must send the key it was drawn for.
  key: storedKey(),
  caller: null,

  has(scope) {
    return [scope, "*"].some((each) => this.caller?.scopes.includes(each));
  },

  open(key, remember) {
    this.close();
    (remember ? localStorage : sessionStorage).setItem(ITEM, key);
    this.key = key;
  },

  close() {
    this.key = this.caller = null;
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(ITEM);
  },

  /** Follows a sign-in or sign-out in another tab, and says whether there was one. */
  catchUp() {
    if (this.key === storedKey()) return false;
    this.key = storedKey();
    this.caller = null;
    return true;
  },

  /** `stepfleet dev` prints a link that ends in `#key=…`. A browser sends no server that part. */
  takeKeyFromLink() {
    const [, key] = location.hash.match(/^#key=([!-~]+)$/) ?? [];
    if (!key) return;
    history.replaceState(null, "", location.pathname);
    // Elsewhere, a stranger's link could put someone into the stranger's tenant.
    if (LOOPBACK.includes(location.hostname)) this.open(key, false);
  },
};
