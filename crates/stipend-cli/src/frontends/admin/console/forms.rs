//! Accepts a form, and makes its change once.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::StatusCode;

use super::context::{PageContext, is_cross_site, page_of, sentence};
use super::sign_in;
use super::submissions::{Fields, Submission};
use crate::config::secret::Secret;
use crate::engine::accounts::Problem;
use crate::engine::accounts::change_request::ChangeRequest;
use crate::engine::accounts::words;
use crate::engine::support::audit::Action;
use crate::engine::support::record_store::hash;
use crate::frontends::admin::roles::Permission;
use crate::frontends::admin::{Admin, Client};

/// A form that came from one of this session's own pages.
pub struct PostedForm {
    pub context: PageContext,
    pub fields: Fields,
    /// The same for the same input from the same page. It has the CSRF token mixed in, so it says
    /// nothing of the input.
    id: String,
}

impl FromRequest<Arc<Admin>> for PostedForm {
    type Rejection = Response;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let context = PageContext::from_request_parts(&mut parts, admin).await;
        let (path, is_foreign) = (parts.uri.path().to_owned(), is_cross_site(&parts.headers));
        let form = Form::from_request(Request::from_parts(parts, body), admin).await;
        let (context, fields) = match (context, form) {
            (Ok(context), Ok(Form(fields))) => (context, Fields(fields)),
            (Ok(context), Err(rejection)) => {
                let (status, cause) = (rejection.status(), rejection.body_text());
                return Err(context.error(status, "The form could not be read", &cause));
            }
            (Err(_), Ok(Form(fields))) if !is_foreign => {
                return Err(sign_in::keep_draft(admin, &path, Fields(fields)));
            }
            (Err(prompt), _) => return Err(prompt),
        };
        let csrf_token = Secret::new(&context.session.csrf_token);
        if is_foreign || !csrf_token.is(fields.get("csrf_token").as_bytes()) {
            let cause = "It came from another site, or from an earlier sign-in. Nothing was \
                         changed. Open the page again and repeat it.";
            return Err(context.error(StatusCode::FORBIDDEN, "The form was not accepted", cause));
        }
        Ok(Self { id: hash(&format!("{path} {:?}", fields.0)), context, fields })
    }
}

impl PostedForm {
    /// Runs `work`, unless this form was sent before, and redirects to the page of its result.
    pub async fn submit<F>(
        self,
        work: impl FnOnce(PageContext, Fields) -> F + Send + 'static,
    ) -> Response
    where
        F: Future<Output = Submission> + Send,
    {
        let Self { context, fields, id } = self;
        let (base, slot) = (context.session.base.clone(), context.session.submissions.slot(&id));
        // A browser drops its first request at a second click, which must not stop the work halfway.
        let locating = tokio::spawn(async move {
            match slot.get_or_init(|| work(context, fields)).await {
                done if done.has_details() => format!("{base}{}?form={id}", done.page),
                done => base + &done.page,
            }
        });
        match locating.await {
            Ok(location) => Redirect::to(&location).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

/// A form on a key's page.
pub async fn change(
    Path(user): Path<String>,
    Extension(Client(client)): Extension<Client>,
    form: PostedForm,
) -> Response {
    submit_change(form, page_of(&user), user, client).await
}

/// The form on the page of changes, which names its key in a field, since that may be a token.
pub async fn block(Extension(Client(client)): Extension<Client>, form: PostedForm) -> Response {
    let typed = form.fields.get("user").trim().to_owned();
    submit_change(form, "/changes".into(), typed, client).await
}

/// A rejected form is shown again on `page`.
async fn submit_change(form: PostedForm, page: String, typed: String, client: IpAddr) -> Response {
    let PostedForm { context, fields, .. } = &form;
    let Some(action) = Action::ALL.into_iter().find(|it| it.name() == fields.get("action")) else {
        return context.error(StatusCode::BAD_REQUEST, "The form names no action", "");
    };
    if let Err(problem) = Permission::Change(action).check(&context.session.account) {
        return context.error(problem.status(), "Nothing was changed", &sentence(&problem));
    }
    form.submit(async move |context, fields| {
        match apply(&context, action, &typed, &fields, client).await {
            Ok(submission) => submission,
            Err(problems) => Submission::rejected(page, fields, problems),
        }
    })
    .await
}

async fn apply(
    context: &PageContext,
    action: Action,
    typed: &str,
    fields: &Fields,
    client: IpAddr,
) -> Result<Submission, Vec<Problem>> {
    let request = ChangeRequest {
        rule: fields.get("rule").to_owned(),
        limit: fields.get("limit").to_owned(),
        duration: fields.get("for").to_owned(),
        amount: words::without_commas(fields.get("amount").trim()).parse().ok(),
        once: Some(fields.get("once").trim().to_owned()).filter(|once| !once.is_empty()),
        note: fields.get("note").to_owned(),
        author: context.session.name.clone(),
        only_raises: fields.get("confirmed") != fields.get("limit"),
    };
    let problems = request.problems(action);
    if !problems.is_empty() {
        return Err(problems);
    }
    let named = context.accounts().find(Some(action), typed).await.map_err(|it| vec![it])?;
    if named.may_be_token && !context.accounts().account(&named.subject, None).await.is_seen {
        let cause = "nobody is known by this; write `user=` or `token=` in front of it";
        return Err(vec![Problem::input("user", cause)]);
    }
    let account = context.session.account.clone();
    let change = context.admin.change(named.subject, action, request, account, client).await;
    let change = change.map_err(|problem| vec![problem])?;
    let submission = Submission::to(page_of(&change.key));
    Ok(Submission { done: Some(change), ..submission })
}
