// Not a module, so that it runs before the first paint and the page never flashes in the other theme.
{
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  addEventListener("click", ({ target }) => {
    if (!target.closest("[data-theme-switch]")) return;
    root.dataset.theme = isDark() ? "light" : "dark";
    localStorage.setItem("maskwire-theme", root.dataset.theme);
  });
  const chosen = localStorage.getItem("maskwire-theme");
  if (chosen) root.dataset.theme = chosen;
}
