import typescript from "typescript-eslint";

export default typescript.config(typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    eqeqeq: "error",
    // What a run holds is other people's text.
    "no-restricted-syntax": [
      "error",
      { selector: "JSXAttribute[name.name='dangerouslySetInnerHTML']", message: "Markup in a run stays text." },
      { selector: "MemberExpression[property.name='innerHTML']", message: "Markup in a run stays text." },
    ],
  },
});
